package server

import (
	"context"

	"mini/internal/client"
	"mini/internal/controller/deployment"
	"mini/internal/controller/eventexpiry"
	"mini/internal/controller/gc"
	"mini/internal/controller/namespace"
	"mini/internal/controller/podcidr"
	"mini/internal/controller/replicaset"
	"mini/internal/controller/serviceaccount"
	"mini/internal/reconcile"
	"mini/internal/scheduler"
)

func startControlPlane(ctx context.Context, loops *reconcile.Supervisor, api client.Interface, config Config) {
	for _, loop := range []struct {
		name  string
		build func(client.Interface) reconcile.Runner
	}{
		{"namespace", namespace.New},
		{"serviceaccount", serviceaccount.New},
		{"podcidr", func(c client.Interface) reconcile.Runner { return podcidr.New(c, config.ClusterCIDR) }},
		{"deployment", deployment.New},
		{"replicaset", replicaset.New},
		{"scheduler", scheduler.New},
		{"garbagecollector", gc.New},
		{"eventexpiry", eventexpiry.New},
	} {
		loops.Go(ctx, loop.name, func() reconcile.Runner { return loop.build(api) })
	}
}
