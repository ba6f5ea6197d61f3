package manifest

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/decode"
)

var extensions = []string{".yaml", ".yml", ".json"}

// file is an input, as UTF-8.
type file struct {
	name string
	text []byte
	// argument is the index of the path that led to it.
	argument int
}

// readFiles reads everything before anything is parsed, so that too much input is refused at once.
func readFiles(paths []string, stdin io.Reader) ([]file, error) {
	var files []file
	bytesLeft := maxBytes
	for argument, path := range paths {
		names, err := expand(path)
		if err != nil {
			return nil, err
		}
		for _, name := range names {
			data, err := readLimited(name, stdin, bytesLeft+1)
			if name == "-" {
				name = "standard input"
			}
			if err != nil {
				return nil, fileError(name, err)
			}
			if bytesLeft -= len(data); bytesLeft < 0 {
				return nil, fmt.Errorf("%s: the manifests are larger than the limit of %d MiB", name, maxBytes>>20)
			}
			text, err := decode.Text(data)
			if err != nil {
				return nil, fileError(name, err)
			}
			files = append(files, file{name, text, argument})
		}
	}
	return files, nil
}

// expand lists the manifests at or under a path.
func expand(path string) ([]string, error) {
	if path == "-" || !isDirectory(path) {
		return []string{path}, nil
	}
	var names []string
	err := fs.WalkDir(os.DirFS(path), ".", func(name string, entry fs.DirEntry, err error) error {
		full := filepath.Join(path, name)
		hidden := err == nil && name != "." && strings.HasPrefix(entry.Name(), ".")
		switch {
		case err != nil:
			return fileError(full, err)
		case hidden && entry.IsDir():
			return fs.SkipDir
		case !hidden && !entry.IsDir() && slices.Contains(extensions, strings.ToLower(filepath.Ext(name))):
			names = append(names, full)
		}
		return nil
	})
	if err == nil && len(names) == 0 {
		err = fmt.Errorf("%s: the directory holds no .yaml, .yml or .json file", path)
	}
	return names, err
}

func isDirectory(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

func readLimited(name string, stdin io.Reader, limit int) ([]byte, error) {
	if name == "-" {
		return io.ReadAll(io.LimitReader(stdin, int64(limit)))
	}
	opened, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer func() { _ = opened.Close() }()
	return io.ReadAll(io.LimitReader(opened, int64(limit)))
}

func fileError(name string, err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	return fmt.Errorf("%s: %w", name, err)
}
