package memapi

import (
	"encoding/json"
	"errors"
	"strconv"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apiserver/pkg/storage/names"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/yaml"
)

func (r request) isDryRun() bool { return r.URL.Query().Has("dryRun") }

func (s *Server) create(asked request, object Object) (Object, error) {
	object.SetNamespace(asked.key.Namespace)
	if object.GetName() == "" {
		object.SetName(names.SimpleNameGenerator.GenerateName(object.GetGenerateName()))
	}
	object.SetUID(uuid.NewUUID())
	object.SetCreationTimestamp(metav1.Now().Rfc3339Copy())
	object.SetGeneration(1)
	if asked.kind.Kind != "Node" {
		copyField(object, asked.newObject(), "Status")
	}
	if err := s.admit(object); err != nil || asked.isDryRun() {
		return object, err
	}
	asked.observe(asked.Context(), Write{Resource: asked.name.Resource, New: object})

	s.mu.Lock()
	defer s.mu.Unlock()
	if asked.objects[cache.MetaObjectToName(object)] != nil {
		return nil, apierrors.NewAlreadyExists(asked.name.GroupResource(), object.GetName())
	}
	s.store(asked.resource, object)
	s.deleteIfOrphaned(asked.resource, object)
	return object, nil
}

// store gives an object its next version and keeps it, or removes it if nothing holds up its deletion any more.
func (s *Server) store(r *resource, object Object) {
	s.revision++
	object.SetResourceVersion(strconv.FormatInt(s.revision, 10))
	key := cache.MetaObjectToName(object)
	c := &change{revision: s.revision, before: r.objects[key], after: object, deleted: isFinallyDeleted(object)}
	r.announce(c)
	if c.deleted {
		delete(r.objects, key)
		s.live.Delete(object.GetUID())
		s.deleteOrphans()
	} else {
		r.objects[key] = object
		s.live.Insert(object.GetUID())
	}
}

// update replaces an object, or its status, by what edit makes of it. It starts again if someone else writes meanwhile.
func (s *Server) update(asked request, edit func(current Object) (Object, error)) (Object, error) {
	for {
		current, err := s.get(asked.resource, asked.key)
		if err != nil {
			return nil, err
		}
		next, err := edit(current)
		if err != nil {
			return nil, err
		}
		if version, uid := next.GetResourceVersion(), next.GetUID(); version != "" && version != current.GetResourceVersion() || uid != "" && uid != current.GetUID() {
			return nil, apierrors.NewConflict(asked.name.GroupResource(), asked.key.Name, errors.New("the object has been modified"))
		}
		keepUnwritable(next, current, asked)
		if asked.isDryRun() || equality.Semantic.DeepEqual(next, current) {
			return next, nil
		}
		asked.observe(asked.Context(), Write{Resource: asked.name.Resource, Subresource: asked.subresource, Old: current, New: next})
		if s.replace(asked.resource, current, next) {
			return next, nil
		}
	}
}

func (s *Server) replace(r *resource, current, next Object) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r.objects[cache.MetaObjectToName(current)] != current {
		return false
	}
	s.store(r, next)
	return true
}

// keepUnwritable undoes the changes that this request may not make, and counts a change of the spec.
func keepUnwritable(next, current Object, asked request) {
	next.SetNamespace(current.GetNamespace())
	next.SetUID(current.GetUID())
	next.SetResourceVersion(current.GetResourceVersion())
	next.SetCreationTimestamp(current.GetCreationTimestamp())
	next.SetDeletionTimestamp(current.GetDeletionTimestamp())
	next.SetDeletionGracePeriodSeconds(current.GetDeletionGracePeriodSeconds())
	next.SetGeneration(current.GetGeneration())
	if asked.subresource == "status" {
		copyField(next, current, "Spec")
		if asked.schema != nil {
			// Of Kubernetes' own kinds, most metadata can be written along with the status.
			next.SetLabels(current.GetLabels())
			next.SetAnnotations(current.GetAnnotations())
			next.SetFinalizers(current.GetFinalizers())
		}
		return
	}
	copyField(next, current, "Status")
	if spec, was := field(next, "Spec"), field(current, "Spec"); spec.IsValid() && (!was.IsValid() || !equality.Semantic.DeepEqual(spec.Interface(), was.Interface())) {
		next.SetGeneration(current.GetGeneration() + 1)
	}
}

// patch takes an apply for a creation or a merge, so no field is ever removed by being left out.
func (s *Server) patch(asked request) (Object, error) {
	kind := types.PatchType(asked.Header.Get("Content-Type"))
	if kind == types.ApplyYAMLPatchType {
		var err error
		if asked.body, err = yaml.YAMLToJSON(asked.body); err != nil {
			return nil, apierrors.NewBadRequest(err.Error())
		}
		if _, err := s.get(asked.resource, asked.key); apierrors.IsNotFound(err) {
			object, err := asked.decode(asked.body)
			if err != nil {
				return nil, err
			}
			return s.create(asked, object)
		}
	}
	return s.update(asked, func(current Object) (Object, error) {
		patched, err := applyPatch(current, kind, asked.body)
		if err != nil {
			return nil, apierrors.NewInvalid(asked.kind.GroupKind(), asked.key.Name+": "+err.Error(), nil)
		}
		return asked.decode(patched)
	})
}

func applyPatch(object Object, kind types.PatchType, patch []byte) ([]byte, error) {
	document, err := json.Marshal(object)
	if err != nil {
		return nil, err
	}
	switch kind {
	case types.StrategicMergePatchType:
		return strategicpatch.StrategicMergePatch(document, patch, object)
	case types.JSONPatchType:
		steps, err := jsonpatch.DecodePatch(patch)
		if err != nil {
			return nil, err
		}
		return steps.Apply(document)
	default:
		return jsonpatch.MergePatch(document, patch)
	}
}
