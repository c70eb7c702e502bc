package server

import (
	"context"

	"github.com/sirupsen/logrus"

	"mini/internal/auth"
	nodeauth "mini/internal/auth/nodes"
	"mini/internal/auth/rbac"
	"mini/internal/auth/token"
	"mini/internal/client"
	"mini/internal/controller/aggregation"
	"mini/internal/controller/defaultroles"
	"mini/internal/controller/rootca"
	"mini/internal/controller/tokensecret"
	"mini/internal/datadir"
	"mini/internal/parts"
	"mini/internal/reconcile"
	"mini/internal/registry"
)

// access is all that decides who is calling, and what they may do.
type access struct {
	authenticator auth.Authenticator
	authorizer    auth.Authorizer
	tokens        *token.Issuer
	serverCA      []byte
}

// newAccess adds admitters to the registry, so it comes before the first write.
func newAccess(dir *datadir.Dir, objects *registry.Registry, serverCA []byte, certificates auth.Authenticator, disabled parts.Set) (*access, error) {
	tokens, err := token.NewIssuer(dir.Join(datadir.ServiceKeyFile), objects)
	if err != nil {
		return nil, dir.Explain(err)
	}
	roles := rbac.Authorizer{Registry: objects}
	objects.AddChecker(roles.Check)
	objects.AddChecker(nodeauth.Restrict)
	return &access{
		authenticator: auth.Bearer{First: certificates, Verify: tokens.Verify},
		authorizer:    auth.Union{auth.MastersOnly{}, nodeauth.Authorizer{Registry: objects, Disabled: disabled}, roles},
		tokens:        tokens, serverCA: serverCA,
	}, nil
}

// start writes the default roles, which needs the standard namespaces.
func (a *access) start(ctx context.Context, loops *reconcile.Supervisor, api client.Interface, log logrus.FieldLogger) {
	// On a full disk this fails, and the administrator needs no role to make room.
	if err := defaultroles.Ensure(ctx, api); err != nil {
		log.Warnf("create the default roles: %v", err)
		loops.Go(ctx, "defaultroles", func() reconcile.Runner { return defaultroles.New(api) })
	}
}

func (a *access) loops() []loop {
	return []loop{
		{"aggregation", aggregation.New},
		{"rootca", func(c client.Interface) reconcile.Runner { return rootca.New(c, a.serverCA) }},
		{"tokensecret", func(c client.Interface) reconcile.Runner { return tokensecret.New(c, a.tokens, a.serverCA) }},
	}
}
