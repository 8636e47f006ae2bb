package bundle

import (
	"bytes"
	"debug/elf"
	"errors"
	"slices"
)

// patchRunc edits conda-forge's runc, in place, to run with the system's libraries.
func patchRunc(program []byte) error {
	file, err := elf.NewFile(bytes.NewReader(program))
	if err != nil {
		return err
	}
	return errors.Join(clearRunPath(file, program), weakenSymbols(file, program, newSeccompFunctions))
}

// newSeccompFunctions came with libseccomp 2.6. runc's Go binding links to them and runc calls none,
// yet without them it would not start on Debian 12 or Ubuntu 24.04, which have 2.5.
var newSeccompFunctions = []string{
	"seccomp_export_bpf_mem", "seccomp_precompute",
	"seccomp_transaction_commit", "seccomp_transaction_reject", "seccomp_transaction_start",
}

// weakenSymbols lets a 64-bit program start when its libraries lack the named symbols.
func weakenSymbols(file *elf.File, program []byte, names []string) error {
	symbols, err := file.DynamicSymbols()
	if err != nil {
		return err
	}
	table := program[file.SectionByType(elf.SHT_DYNSYM).Offset:]
	for i, symbol := range symbols {
		if symbol.Section == elf.SHN_UNDEF && slices.Contains(names, symbol.Name) {
			// The list leaves out the table's first entry, and an entry's binding follows its 4-byte name.
			table[(i+1)*elf.Sym64Size+4] = elf.ST_INFO(elf.STB_WEAK, elf.ST_TYPE(symbol.Info))
		}
	}
	return nil
}

// clearRunPath blanks the list of directories where a program looks for libraries first. micromamba
// writes the scratch prefix there, which would differ in every bundle, and which on a machine would
// be an unsafe place for root to load code from.
func clearRunPath(file *elf.File, program []byte) error {
	for _, tag := range []elf.DynTag{elf.DT_RPATH, elf.DT_RUNPATH} {
		paths, err := file.DynString(tag)
		if err != nil {
			return err
		}
		for _, path := range paths {
			copy(program, bytes.ReplaceAll(program, []byte(path+"\x00"), make([]byte, len(path)+1)))
		}
	}
	return nil
}
