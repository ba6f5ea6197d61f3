{{- /*
Not in the chart's crds folder, whose files Helm never upgrades and, from version 4, applies over
existing ones. Those may be Karpenter's, and narrowing one would drop fields from its objects.
*/}}
{{- $paths := list }}
{{- if .Values.crds.install }}
{{- range $path, $_ := .Files.Glob "files/crds/*.yaml" }}{{ $paths = append $paths $path }}{{ end }}
{{- end }}
{{- if .Values.crds.provisioningRequest }}{{ $paths = append $paths "files/crds/optional/autoscaling.x-k8s.io_provisioningrequests.yaml" }}{{ end }}
{{- if .Values.crds.podGroup }}{{ $paths = append $paths "files/crds/optional/scheduling.x-k8s.io_podgroups.yaml" }}{{ end }}
{{- range $path := $paths }}
{{- $crd := $.Files.Get $path | fromYaml }}
{{- $existing := lookup $crd.apiVersion $crd.kind "" $crd.metadata.name }}
{{- $owner := dig "metadata" "annotations" dict $existing }}
{{- if or (not $existing) (and (eq (get $owner "meta.helm.sh/release-name") $.Release.Name) (eq (get $owner "meta.helm.sh/release-namespace") $.Release.Namespace)) }}
{{- /* Deleting a CRD would delete the pools, and so terminate their nodes. */}}
{{- $keep := dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Delete=false,Prune=false" }}
{{- $_ := merge $crd.metadata (include "scheduler.metadata" (dict "root" $ "annotations" $keep) | fromYaml) }}
---
{{ toYaml $crd }}
{{- end }}
{{- end }}
