package manifests_test

import (
	"io/fs"
	"os"
	"path"
	"testing"

	"k8s.io/apimachinery/pkg/util/sets"
)

// regularFiles returns the content of each file under a folder, by its path from there. It fails on a link.
func regularFiles(t *testing.T, folder string) map[string]string {
	t.Helper()
	files, root := map[string]string{}, os.DirFS(folder)
	err := fs.WalkDir(root, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil || entry.IsDir():
			return err
		case !entry.Type().IsRegular():
			t.Errorf("%s is no regular file, and would not survive a copy of the chart", path.Join(folder, name))
			return nil
		}
		content, err := fs.ReadFile(root, name)
		files[name] = string(content)
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return files
}

func TestChartIsAPlainFolderWithCurrentCopies(t *testing.T) {
	regularFiles(t, "chart")
	copies, sources := regularFiles(t, "chart/files"), map[string]string{}
	for _, folder := range []string{"alerts", "config", "crds", "dashboards", "rbac"} {
		for name, content := range regularFiles(t, folder) {
			sources[path.Join(folder, name)] = content
		}
	}
	for _, name := range sets.List(sets.KeySet(copies).Union(sets.KeySet(sources))) {
		if copies[name] != sources[name] {
			t.Errorf("manifests/chart/files/%s is no copy of manifests/%[1]s: edit only the latter, and run `make docs`", name)
		}
	}
}
