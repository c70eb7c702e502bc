package apiserver

import (
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"mini/internal/inflight"
	"mini/internal/registry"
)

func (c *call) get(ctx context.Context) error {
	revision, err := c.revision()
	if err == nil && revision != 0 {
		// A list knows whether the store has come that far.
		one := registry.Selector{Namespace: c.Namespace, Fields: fields.OneTermEqualSelector("metadata.name", c.Name)}
		_, err = c.registry.List(ctx, c.kind, one, registry.ListOptions{Revision: revision})
	}
	if err != nil {
		return err
	}
	item, err := c.registry.Item(ctx, c.kind, c.Namespace, c.Name)
	if err != nil {
		return err
	}
	return inflight.Answering(ctx, item.Size(), func() error {
		obj, err := c.registry.Get(ctx, c.kind, c.Namespace, c.Name)
		return c.answer(obj, false, err)
	})
}

func (c *call) getScale(ctx context.Context) error {
	obj, err := c.registry.Get(ctx, c.kind, c.Namespace, c.Name)
	if err != nil {
		return err
	}
	return c.answer(registry.ScaleOf(c.kind, obj), false, nil)
}

func (c *call) list(ctx context.Context) error {
	page, err := c.page(ctx)
	if err == nil {
		page.Items = slices.DeleteFunc(page.Items, c.leavesOut)
		err = c.leaveOutKnown(page)
	}
	if err != nil {
		return err
	}
	return c.writeList(page)
}

func (c *call) page(ctx context.Context) (*registry.Page, error) {
	options, err := c.listOptions()
	if err != nil {
		return nil, err
	}
	match := options.ResourceVersionMatch
	return c.registry.List(ctx, c.kind, options.selector, registry.ListOptions{
		Revision: options.revision, Limit: options.Limit, Continue: options.Continue,
		Exact: match == metav1.ResourceVersionMatchExact || match == "" && options.Limit > 0,
	})
}
