{{- define "scheduler.name" -}}
{{ .Values.fullnameOverride | default "karpenter-scheduler" }}
{{- end }}

{{- define "scheduler.account" -}}
{{ .Values.serviceAccount.name | default (include "scheduler.name" .) }}
{{- end }}

{{- define "scheduler.selector" -}}
app.kubernetes.io/name: {{ .Values.nameOverride | default "karpenter" | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/component: scheduler
{{- end }}

{{/* An object's labels and annotations. Takes "root", and optionally its own "labels" and "annotations". */}}
{{- define "scheduler.metadata" -}}
{{- $root := .root }}
{{- $about := dict "app.kubernetes.io/version" $root.Chart.AppVersion "app.kubernetes.io/managed-by" $root.Release.Service -}}
labels:
  {{- merge (include "scheduler.selector" $root | fromYaml) (.labels | default dict) ($root.Values.additionalLabels | default dict) $about | toYaml | nindent 2 }}
{{- with merge dict (.annotations | default dict) ($root.Values.additionalAnnotations | default dict) }}
annotations:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* A value as text. Helm reads numbers as floats, and would write a long one with an exponent. */}}
{{- define "scheduler.text" -}}
{{- if kindIs "slice" . }}{{ join "," . }}{{ else if kindIs "string" . }}{{ . }}{{ else }}{{ toJson . }}{{ end }}
{{- end }}

{{/* Kubernetes' minor version. Its full version is v0.0.0 on a server built from source. */}}
{{- define "scheduler.kubernetes" -}}
{{ .Capabilities.KubeVersion.Minor | trimSuffix "+" }}
{{- end }}

{{- define "scheduler.image" -}}
{{- $image := .Values.controller.image }}
{{- $repository := required "controller.image.repository is required: build the image and push it as docs/install.md says" $image.repository }}
{{- if hasSuffix "karpenter/controller" $repository }}
{{- fail "controller.image names Karpenter's image: set repository and tag to karpenter-scheduler's, and remove any digest" }}
{{- end }}
{{- $repository }}:{{ include "scheduler.text" ($image.tag | default .Chart.AppVersion) }}{{ with $image.digest }}@{{ . }}{{ end }}
{{- end }}

{{- define "scheduler.config" -}}
{{- mergeOverwrite (.Files.Get (printf "files/config/%s.yaml" .Values.mode) | fromYaml) (deepCopy (.Values.schedulerConfig | default dict)) | toYaml }}
{{- end }}

{{/* The gates by the names that the binary knows. If one is given in both spellings, that in lower case wins. */}}
{{- define "scheduler.gates" -}}
{{- $gates := dict }}
{{- range $name, $on := .Values.settings.featureGates }}
{{- $_ := set $gates (print (substr 0 1 $name | upper) (substr 1 -1 $name)) $on }}
{{- end }}
{{- toYaml $gates }}
{{- end }}

{{/* Settings go in the environment, so that controller.env can replace one, say with a secretKeyRef. */}}
{{- define "scheduler.env" -}}
{{- $values := .Values }}
{{- $env := dict "LOG_LEVEL" $values.logLevel "LOG_OUTPUT_PATHS" $values.logOutputPaths "LOG_ERROR_OUTPUT_PATHS" $values.logErrorOutputPaths }}
{{- range $key, $value := omit $values.settings "featureGates" "awsFeatureGates" }}
{{- $_ := set $env ($key | replace "ENIs" "Enis" | snakecase | upper) $value }}
{{- end }}
{{- $gates := list }}
{{- range $name, $on := include "scheduler.gates" . | fromYaml }}
{{- $gates = append $gates (printf "%s=%v" $name $on) }}
{{- end }}
{{- $_ := set $env "FEATURE_GATES" (join "," $gates) }}
{{- $awsGates := list }}
{{- range $name, $on := $values.settings.awsFeatureGates }}
{{- $awsGates = append $awsGates (printf "%s%s=%v" (substr 0 1 $name | upper) (substr 1 -1 $name) $on) }}
{{- end }}
{{- $_ := set $env "AWS_FEATURE_GATES" (join "," $awsGates) }}
{{- $given := dict }}
{{- range $values.controller.env }}{{ $_ := set $given .name true }}{{ end }}
{{- if not (or $env.CLUSTER_NAME $given.CLUSTER_NAME $values.controller.envFrom) }}
{{- fail "settings.clusterName is required" }}
{{- end }}
{{- range $name, $value := $env }}
{{- if not (or (hasKey $given $name) (kindIs "invalid" $value) (eq (toJson $value) `""`)) }}
- name: {{ $name }}
  value: {{ include "scheduler.text" $value | quote }}
{{- end }}
{{- end }}
{{- if and (dig "limits" "memory" "" ($values.controller.resources | default dict)) (not $given.MEMORY_LIMIT) }}
- name: MEMORY_LIMIT
  valueFrom:
    resourceFieldRef:
      resource: limits.memory
{{- end }}
{{- with $values.controller.env }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{/* Gives each of "terms" that has no labelSelector one for the replicas, in place. */}}
{{- define "scheduler.selectReplicas" -}}
{{- $selector := dict "matchLabels" (include "scheduler.selector" .root | fromYaml) }}
{{- range .terms }}
{{- $term := .podAffinityTerm | default . }}
{{- if not (hasKey $term "labelSelector") }}{{ $_ := set $term "labelSelector" $selector }}{{ end }}
{{- end }}
{{- end }}
