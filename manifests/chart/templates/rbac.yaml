{{- /* The roles are those of manifests/rbac, under this release's names. */}}
{{- $name := include "scheduler.name" . }}
{{- $subjects := list (dict "kind" "ServiceAccount" "namespace" .Release.Namespace "name" (include "scheduler.account" .)) }}
{{- if .Values.serviceAccount.create }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "scheduler.account" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  {{- include "scheduler.metadata" (dict "root" . "annotations" .Values.serviceAccount.annotations) | nindent 2 }}
{{- end }}
{{- $files := .Files.Glob "files/rbac/*.yaml" }}
{{- if not $files }}{{ fail "the chart lacks files/rbac: copy its whole folder" }}{{ end }}
{{- $paths := list }}
{{- range $path, $_ := $files }}{{ $paths = append $paths $path }}{{ end }}
{{- $gates := include "scheduler.gates" . | fromYaml }}
{{- $deletionCosts := or (ne (toString .Values.settings.steerScaleDown) "false") (eq (toString $gates.PodDeletionCostManagement) "true") }}
{{- $switches := dict "surge" .Values.settings.surge "deletion-costs" $deletionCosts "capacity-buffer" $gates.CapacityBuffer "node-overlay" $gates.NodeOverlay }}
{{- range $feature, $on := $switches }}
{{- if eq (toString $on) "true" }}{{ $paths = append $paths (printf "files/rbac/optional/%s.yaml" $feature) }}{{ end }}
{{- end }}
{{- range $path := $paths }}
{{- range $.Files.Get $path | splitList "\n---\n" }}
{{- $object := fromYaml . }}
{{- if ne $object.kind "ServiceAccount" }}
{{- range list $object.metadata ($object.roleRef | default dict) }}
{{- if .name }}{{ $_ := set . "name" (regexReplaceAllLiteral "^karpenter-scheduler" .name $name) }}{{ end }}
{{- end }}
{{- if $object.subjects }}{{ $_ := set $object "subjects" $subjects }}{{ end }}
{{- if and (eq $object.kind "ClusterRole") (eq $object.metadata.name $name) }}
{{- $_ := set $object "rules" (concat $object.rules ($.Values.additionalClusterRoleRules | default list)) }}
{{- end }}
{{- $_ := merge $object.metadata (include "scheduler.metadata" (dict "root" $) | fromYaml) }}
---
{{ toYaml $object }}
{{- end }}
{{- end }}
{{- end }}
