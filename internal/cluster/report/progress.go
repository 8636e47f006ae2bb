package report

import "github.com/drover-project/drover/internal/roll"

// Progress receives a command's progress, from any goroutine.
type Progress interface {
	Step(name, doing string, done bool)
	Roll(decision roll.Decision)
	// Note is something that the operator should still see when the command has ended.
	Note(text string)
}

// Step runs work, and reports its start and its success.
func Step(progress Progress, name, doing string, work func() error) error {
	progress.Step(name, doing, false)
	if err := work(); err != nil {
		return err
	}
	progress.Step(name, doing, true)
	return nil
}

// Ignore shows an error that must not stop the run, which may be what repairs its cause.
func Ignore(progress Progress, err error) {
	if err != nil {
		progress.Step("carrying on after: "+err.Error(), "failed", true)
	}
}
