package oke

import (
	"context"

	"github.com/drover-project/drover/internal/provider/resource"
)

// chore is a resource that is no one thing of OCI's: a list of what there is to do, each with its reason.
type chore struct {
	resource.Description
	find func(context.Context) ([]task, error)
	// destroying is set if the tasks are all there is of it.
	destroying bool
	node       *resource.Node
}

type task struct {
	reason string
	do     func(context.Context) error
}

// addChore looks again before it acts, since what it needs may not have existed when it was planned.
func (l *layout) addChore(kind, name string, find func(context.Context) ([]task, error), needs ...needed) needed {
	c := &chore{Description: resource.Description{Kind: kind, Name: name, Goal: l.goal}, find: find, destroying: l.needs.Destroy}
	c.node = resource.Add(l.graph, c, each(needs, needed.place)...)
	return c
}

func (c *chore) look(context.Context) error { return nil }

func (c *chore) place() *resource.Node { return c.node }

func (c *chore) Describe() resource.Description { return c.Description }

func (c *chore) Diff(tasks []task) []string {
	return each(tasks, func(t task) string { return t.reason })
}

func (c *chore) Create(ctx context.Context) error { return c.Update(ctx, nil) }

func (c *chore) Observe(ctx context.Context) ([]task, bool, error) {
	tasks, err := c.find(ctx)
	return tasks, !c.destroying || len(tasks) > 0, err
}

func (c *chore) Update(ctx context.Context, _ []task) error {
	tasks, err := c.find(ctx)
	for _, t := range tasks {
		if err == nil {
			err = t.do(ctx)
		}
	}
	return err
}

func (c *chore) Delete(ctx context.Context, tasks []task) error { return c.Update(ctx, tasks) }
