package node

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"

	"mini/internal/dirwatch"
	"mini/internal/node/image"
	"mini/internal/node/lifecycle"
	"mini/internal/reconcile"
)

const (
	// imageEventsSettle gathers the events of one copy or edit into one look.
	imageEventsSettle = 50 * time.Millisecond
	// imageFolderRetry paces looks at a folder that cannot be watched or read.
	imageFolderRetry = 30 * time.Second
)

// ImageConfig says where images come from and when they go.
type ImageConfig struct {
	// RegistriesFile is registries.yaml, which need not exist.
	RegistriesFile    string
	NoDefaultEndpoint bool
	// Unused images go when their disk is HighPercent full, until it is LowPercent full. With a
	// HighPercent of 0 or 100 they go only under disk pressure.
	HighPercent, LowPercent int
	// Share is set on a server whose agents may pull what it imports, and Server on those agents.
	Share  bool
	Server *image.Server
}

func (c ImageConfig) options(log logrus.FieldLogger) image.Options {
	return image.Options{Log: log, RegistriesFile: c.RegistriesFile, NoDefaultEndpoint: c.NoDefaultEndpoint, Share: c.Share, Server: c.Server}
}

type imageWork struct {
	inbox *image.Inbox
	// headStart closes once the look at the inbox that began before the loops is over.
	headStart       chan struct{}
	cancelHeadStart context.CancelFunc
	// listed are the images that the lists in agent/images/ name. It is nil until those are read.
	listed atomic.Pointer[[]string]
	// Each holds at most one request.
	pullListed, checkDisk chan struct{}
	collecting            sync.Mutex
}

func nudge(requests chan<- struct{}) {
	select {
	case requests <- struct{}{}:
	default:
	}
}

func (a *Agent) openImages() (err error) {
	a.imageWork.pullListed, a.imageWork.checkDisk = make(chan struct{}, 1), make(chan struct{}, 1)
	if a.images, err = image.Open(a.dir("image-store"), a.config.Images.options(a.config.Log)); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(context.Background())
	a.imageWork.inbox, a.imageWork.headStart, a.imageWork.cancelHeadStart = a.images.Inbox(a.dir("images")), make(chan struct{}), cancel
	// The first pods wait for the archives, so those are read beside the rest of the start. The loop meets any fault again.
	go func() {
		defer close(a.imageWork.headStart)
		_ = reconcile.Recovering(func() error { _, err := a.readImageFiles(ctx); return err })
	}()
	return nil
}

func (w *imageWork) endHeadStart() {
	w.cancelHeadStart()
	<-w.headStart
}

func (a *Agent) startImages(ctx context.Context, supervisor *reconcile.Supervisor) {
	supervisor.Go(ctx, "node-images", func() reconcile.Runner { return reconcile.RunnerFunc(a.followImageFiles) })
	supervisor.Go(ctx, "node-image-lists", func() reconcile.Runner { return reconcile.RunnerFunc(a.pullListedImages) })
	if a.config.Images.Server != nil {
		supervisor.Go(ctx, "node-shared-images", func() reconcile.Runner { return reconcile.RunnerFunc(a.followSharedImages) })
	}
	if high := a.config.Images.HighPercent; high > 0 && high < 100 {
		supervisor.Go(ctx, "node-image-collector", func() reconcile.Runner { return reconcile.RunnerFunc(a.watchImageDisk) })
	}
}

// followImageFiles follows agent/images/ and registries.yaml. It lets pods go ahead after its
// first look, whatever the outcome.
func (a *Agent) followImageFiles(ctx context.Context, health *reconcile.Health) error {
	dirs := []string{a.dir("images")}
	if file := a.config.Images.RegistriesFile; file != "" {
		dirs = append(dirs, filepath.Dir(file))
	}
	defer context.AfterFunc(ctx, a.imageWork.cancelHeadStart)()
	<-a.imageWork.headStart
	followFolders(ctx, health, dirs, func() (time.Duration, error) { return a.readImageFiles(ctx) }, func() {
		if !a.imported.Swap(true) {
			a.syncAll()
			a.nodeChanges.add(struct{}{})
		}
	})
	return nil
}

// followFolders calls look after each change or when it asks to be, and then looked, even after a fault.
func followFolders(ctx context.Context, health *reconcile.Health, dirs []string, look func() (time.Duration, error), looked func()) {
	watcher := dirwatch.New()
	defer watcher.Close()
	for {
		var again time.Duration
		unwatched := watcher.Arm(dirs...)
		err := reconcile.Recovering(func() (err error) {
			again, err = look()
			return err
		})
		if ctx.Err() != nil {
			return
		}
		for _, fault := range []error{unwatched, err} {
			if fault != nil {
				health.Fault(fault)
				again = imageFolderRetry
			}
		}
		looked()
		health.Ready()
		if !awaitRequest(ctx, watcher.Changed, again) || !awaitRequest(ctx, nil, imageEventsSettle) {
			return
		}
	}
}

// awaitRequest is false if ctx has ended. A limit of 0 is none.
func awaitRequest(ctx context.Context, requests <-chan struct{}, limit time.Duration) bool {
	var timeout <-chan time.Time
	if limit > 0 {
		timeout = time.After(limit)
	}
	select {
	case <-ctx.Done():
	case <-requests:
	case <-timeout:
	}
	return ctx.Err() == nil
}

func (a *Agent) readImageFiles(ctx context.Context) (again time.Duration, err error) {
	if a.images.RegistriesChanged() {
		a.tellWorkers((*worker).retryPulls)
		nudge(a.imageWork.pullListed)
	}
	scan, err := a.imageWork.inbox.Scan(ctx)
	if err != nil {
		a.imageWork.listed.CompareAndSwap(nil, new([]string)) // or nothing would ever be collected
		return 0, err
	}
	for _, fault := range scan.Faults {
		a.checkImageDisk()
		a.config.Log.WithError(fault).Warn("Cannot use a file in the images folder")
	}
	if old := a.imageWork.listed.Swap(&scan.Listed); old == nil || !slices.Equal(*old, scan.Listed) {
		nudge(a.imageWork.pullListed)
	}
	if scan.Imported {
		a.imagesArrived()
	}
	return scan.Again, nil
}

func (a *Agent) listedImages() []string {
	if listed := a.imageWork.listed.Load(); listed != nil {
		return *listed
	}
	return nil
}

// pullListedImages fetches what the lists name and the store lacks. No pod waits for it.
func (a *Agent) pullListedImages(ctx context.Context, health *reconcile.Health) error {
	health.Ready()
	for backOff := time.Duration(0); ; {
		var first error
		for _, name := range a.listedImages() {
			if _, err := a.images.Lookup(name); err == nil {
				continue
			}
			if _, err := a.images.PullMissing(ctx, name, nil); err == nil {
				a.imagesArrived()
			} else if first == nil {
				first = err
			}
		}
		if first == nil || ctx.Err() != nil {
			backOff = 0
		} else {
			health.Fault(fmt.Errorf("a list in %s: %w", a.dir("images"), first))
			backOff = lifecycle.NextBackOff(backOff)
		}
		if !awaitRequest(ctx, a.imageWork.pullListed, backOff) {
			return nil
		}
	}
}
