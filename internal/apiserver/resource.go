package apiserver

import (
	"context"
	"net/http"
	"net/url"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"mini/internal/auth"
	"mini/internal/kinds"
	"mini/internal/kinds/wire"
	"mini/internal/registry"
)

// requestTimeout bounds every request but watches and streams, and each write to a client.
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
	partial  *metav1.PartialObjectMetadata
	outline  bool
	lean     bool
	// node is the name of the one that asks for lean objects, if it is a node.
	node string
	// everyAgentsForm is set for a watch that is bundled, paced and lean.
	everyAgentsForm bool
	// form is set by the first use of encoded.
	form any
}

// resource routes a request for objects. Kinds come and go at run time, so the route is looked
// up in the registry rather than in the router.
func (s *server) resource(w http.ResponseWriter, r *http.Request) error {
	c, err := s.newCall(w, r, attributes(r), r.URL.Query())
	if err != nil {
		return err
	}
	c.warn = warner(w)
	if custom := c.kind.Custom; custom != nil && custom.Deprecation != "" {
		c.warn(custom.Deprecation)
	}
	at, found := c.route()
	serve := at.verbs[c.Verb]
	switch {
	case !found:
		return noSuchResource()
	case serve == nil:
		return methodNotAllowed()
	case at.stream:
		return serve(c, r.Context())
	}
	if c.out, err = negotiate(r, isProtobuf(c.kind.New())); err != nil {
		return err
	}
	if err := c.checkView(); err != nil {
		return err
	}
	if c.Verb == "watch" {
		return serve(c, r.Context())
	}
	timeout, err := c.timeout()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(r.Context(), timeout)
	defer cancel()
	return serve(c, c.forReview(ctx))
}

func (s *server) newCall(w http.ResponseWriter, r *http.Request, asked auth.Attributes, query url.Values) (*call, error) {
	c := &call{Attributes: asked, server: s, registry: s.Registry, w: w, r: r, query: query, lean: query.Has(wire.Lean)}
	if c.lean {
		c.node, _ = auth.UserOf(r.Context()).Node()
	}
	if c.Group == "" && c.Resource == "bindings" && c.Name == "" {
		c.Resource, c.Subresource = "pods", "binding"
	}
	if c.Subresource == outlineView && hasOutlines(&c.Attributes) {
		c.Subresource, c.outline = "", true
	}
	c.kind = s.kind(schema.GroupVersionResource{Group: c.Group, Version: c.Version, Resource: c.Resource})
	if c.kind == nil || !c.scopeFits() {
		return nil, noSuchResource()
	}
	return c, nil
}

func (s *server) kind(resource schema.GroupVersionResource) *kinds.Kind {
	for _, k := range s.unstored {
		if k.GroupResource().WithVersion(k.GVK.Version) == resource {
			return k
		}
	}
	return s.Registry.Served(resource)
}

func isNamespace(k *kinds.Kind) bool { return k.GroupResource() == corev1.Resource("namespaces") }

func (c *call) scopeFits() bool {
	switch {
	case strings.Contains(c.Path, "//") && c.Subresource != "proxy":
		return false
	case isNamespace(c.kind):
		return c.Namespace == "" || c.Namespace == c.Name
	case c.kind.Namespaced:
		return c.Namespace != "" || c.Name == "" || c.Verb == "list" || c.Verb == "watch"
	}
	return c.Namespace == ""
}

func (c *call) route() (at endpoint, found bool) {
	collection := c.Verb == "list" || c.Verb == "watch" || c.kind.Namespaced && c.Namespace == ""
	switch {
	case c.Subresource != "":
		sub, found := findSubresource(c.kind, c.Subresource)
		return sub.endpoint, found
	case kinds.IsReview(c.kind):
		return endpoint{verbs: verbs{"create": (*call).review}}, c.Name == "" && (!c.kind.Namespaced || c.Namespace != "")
	case kinds.IsUsage(c.kind):
		at.verbs = verbs{"get": (*call).getUsage, "list": (*call).listUsage}
	case collection:
		at.verbs = verbs{"list": (*call).list, "watch": (*call).watch}
	case c.Name == "" && isNamespace(c.kind):
		at.verbs = verbs{"create": (*call).create}
	case c.Name == "":
		at.verbs = verbs{"create": (*call).create, "deletecollection": (*call).deleteCollection}
	default:
		at.verbs = verbs{"get": (*call).get, "update": (*call).update, "patch": (*call).patch, "delete": (*call).delete}
	}
	return at, true
}
