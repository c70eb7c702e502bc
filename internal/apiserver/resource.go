package apiserver

import (
	"context"
	"net/http"
	"net/url"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"mini/internal/auth"
	"mini/internal/kinds"
	"mini/internal/registry"
)

// requestTimeout bounds every request but watches, logs and exec, and each write to a client.
const requestTimeout = time.Minute

// call is one request for a resource.
type call struct {
	auth.Attributes
	server   *server
	registry *registry.Registry
	kind     *kinds.Kind
	w        http.ResponseWriter
	r        *http.Request
	query    url.Values
	out      output
	warn     func(string)
}

// resource routes a request for objects. Kinds come and go at run time, so the route is looked
// up in the registry rather than in the router.
func (s *server) resource(w http.ResponseWriter, r *http.Request) error {
	c := &call{Attributes: attributes(r), server: s, registry: s.Registry, w: w, r: r, query: r.URL.Query(), warn: warner(w)}
	if c.Group == "" && c.Resource == "bindings" && c.Name == "" {
		c.Resource, c.Subresource = "pods", "binding"
	}
	c.kind = s.kind(schema.GroupResource{Group: c.Group, Resource: c.Resource})
	if c.kind == nil && c.Verb == "list" && c.Path == definitionsPath {
		return noDefinitions(w)
	}
	if c.kind == nil || c.kind.GVK.Version != c.Version || !c.scopeFits() {
		return noSuchResource()
	}
	if isPod(c.kind) && c.Subresource == "log" && c.Verb == "get" {
		return c.logs(r.Context(), s.Nodes)
	}
	if isPod(c.kind) && c.Subresource == "exec" && c.Verb == "create" {
		return c.exec(s.Nodes)
	}
	serve, err := c.route()
	if err != nil {
		return err
	}
	if c.out, err = negotiate(r, isProtobuf(c.kind.New())); err != nil {
		return err
	}
	if c.Verb == "watch" {
		return serve(r.Context())
	}
	ctx, cancel := context.WithTimeout(r.Context(), requestTimeout)
	defer cancel()
	return serve(ctx)
}

func (s *server) kind(resource schema.GroupResource) *kinds.Kind {
	for _, k := range s.reviews {
		if k.GroupResource() == resource {
			return k
		}
	}
	return s.Registry.Kind(resource)
}

func isServiceAccount(k *kinds.Kind) bool {
	return k.GroupResource() == corev1.Resource("serviceaccounts")
}

func isPod(k *kinds.Kind) bool { return k.GroupResource() == corev1.Resource("pods") }

func isNamespace(k *kinds.Kind) bool { return k.GroupResource() == corev1.Resource("namespaces") }

func (c *call) scopeFits() bool {
	switch {
	case strings.Contains(c.Path, "//"):
		return false
	case isNamespace(c.kind):
		return c.Namespace == "" || c.Namespace == c.Name
	case c.kind.Namespaced:
		return c.Namespace != "" || c.Name == "" || c.Verb == "list" || c.Verb == "watch"
	}
	return c.Namespace == ""
}

type verbs map[string]func(context.Context) error

func (c *call) route() (func(context.Context) error, error) {
	var served verbs
	_, isPart := c.kind.Parts[c.Subresource]
	switch {
	case kinds.IsReview(c.kind):
		if c.Name != "" || c.kind.Namespaced && c.Namespace == "" {
			return nil, noSuchResource()
		}
		served = verbs{"create": c.review}
	case c.Subresource == "" && (c.Verb == "list" || c.Verb == "watch" || c.kind.Namespaced && c.Namespace == ""):
		served = verbs{"list": c.list, "watch": c.watch}
	case c.Subresource == "" && c.Name == "" && isNamespace(c.kind):
		served = verbs{"create": c.create}
	case c.Subresource == "" && c.Name == "":
		served = verbs{"create": c.create, "deletecollection": c.deleteCollection}
	case c.Subresource == "":
		served = verbs{"get": c.get, "update": c.update, "patch": c.patch, "delete": c.delete}
	case isPart:
		served = verbs{"get": c.get, "update": c.update, "patch": c.patch}
	case c.Subresource == "scale" && c.kind.Scale != nil:
		served = verbs{"get": c.getScale, "update": c.updateScale, "patch": c.patchScale}
	case c.Subresource == "token" && isServiceAccount(c.kind):
		served = verbs{"create": c.issueToken}
	case c.Subresource == "binding" && isPod(c.kind):
		served = verbs{"create": c.bind}
	case (c.Subresource == "log" || c.Subresource == "exec") && isPod(c.kind):
	default:
		return nil, noSuchResource()
	}
	if served[c.Verb] == nil {
		return nil, methodNotAllowed()
	}
	return served[c.Verb], nil
}
