{{- if .Values.admissionPolicy.enabled }}
{{- if lt (include "scheduler.kubernetes" . | atoi) 36 }}
{{- fail (printf "admissionPolicy.enabled needs Kubernetes 1.36, and this is 1.%s: set schedulerName in your pods instead" (include "scheduler.kubernetes" .)) }}
{{- end }}
{{- /* Helm refuses an object that it did not make, so the name differs from that of the plain file, which may have been applied. */}}
{{- $name := printf "%s-hand-over" (include "scheduler.name" .) }}
{{- range .Files.Get "files/config/admission-policy.yaml" | splitList "\n---\n" }}
{{- $object := fromYaml . }}
{{- $_ := set $object.metadata "name" $name }}
{{- if $object.spec.policyName }}{{ $_ := set $object.spec "policyName" $name }}{{ end }}
{{- with $object.spec.matchConditions }}
{{- $other := printf "request.namespace != %q || object.spec.?serviceAccountName.orValue('') != %q" $.Release.Namespace (include "scheduler.account" $) }}
{{- $_ := set $object.spec "matchConditions" (append . (dict "name" "not-this-release" "expression" $other)) }}
{{- end }}
{{- with $object.spec.paramRef }}
{{- $_ := set . "namespace" $.Release.Namespace }}
{{- $_ := set . "selector" (dict "matchLabels" (include "scheduler.selector" $ | fromYaml)) }}
{{- end }}
{{- $_ := merge $object.metadata (include "scheduler.metadata" (dict "root" $) | fromYaml) }}
---
{{ toYaml $object }}
{{- end }}
{{- end }}
