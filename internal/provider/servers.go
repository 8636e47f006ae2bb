package target

import "context"

// Servers is a Site whose machines are servers that the file lists, and that outlive the cluster.
// Its groups are InPlace: Launch takes a listed host into use, and Terminate gives it back.
type Servers interface {
	Site
	Reconfigurer
	Tunnel
	// Architectures says what each group's hosts run, where that can be told.
	Architectures(ctx context.Context) (map[string]string, error)
}
