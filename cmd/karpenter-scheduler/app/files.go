package app

import (
	"slices"
	"strings"

	"github.com/spf13/pflag"
)

// fileFlag is -f. A shell turns -f *.yaml into one flag and many arguments, so those are files too.
// Their order among the flags matters, since a later file's objects replace an earlier one's.
type fileFlag struct {
	flags *pflag.FlagSet
	paths []string
	// positions has the index of each path among the paths and the arguments together.
	positions []int
}

func addFileFlag(flags *pflag.FlagSet, usage string) *fileFlag {
	f := &fileFlag{flags: flags}
	flags.VarP(f, "filename", "f", usage)
	return f
}

func (f *fileFlag) Set(path string) error {
	// While flags are being parsed, NArg counts the arguments that stand before this one.
	f.positions = append(f.positions, len(f.paths)+f.flags.NArg())
	f.paths = append(f.paths, path)
	return nil
}

func (f *fileFlag) String() string { return strings.Join(f.paths, ",") }

func (*fileFlag) Type() string { return "stringArray" }

// with returns the paths and the command's arguments, in the order of the command line.
func (f *fileFlag) with(args []string) []string {
	all := slices.Clone(args)
	for i, path := range f.paths {
		all = slices.Insert(all, f.positions[i], path)
	}
	return all
}
