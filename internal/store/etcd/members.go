package etcd

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"mini/internal/pause"
	"mini/internal/store"
)

const (
	// defaultPatience is how long a request waits for etcd. It outlasts the loss of a member and an election.
	defaultPatience = 5 * time.Second
	// quickCall is how long a member has to answer a small read before the next is tried.
	quickCall = 1500 * time.Millisecond
	// slowCall is for requests that move many records.
	slowCall   = 30 * time.Second
	retryPause = 100 * time.Millisecond
)

// Config says where etcd is.
type Config struct {
	// Endpoints are URLs. TLS may be nil.
	Endpoints []string
	TLS       *tls.Config
	// Prefix begins every key. It is empty for the usual one.
	Prefix string
}

// Datastore implements store.Datastore. It talks to one member at a time. The client's own
// balancing would go on sending a frozen member its share until a ping failed, after ten seconds at best.
type Datastore struct {
	config Config
	prefix string
	// patience and leaseTime do not change once a Store is open.
	patience, leaseTime time.Duration

	membersMu sync.Mutex
	current   *member
	closed    bool
	// misses counts the members that have failed in a row, and lastFault is how the last did.
	misses    int
	lastFault error
	answered  bool
}

type member struct {
	*clientv3.Client
	endpoint string
	index    int
}

// Dial waits for no connection.
func Dial(config Config) (d *Datastore, err error) {
	d = &Datastore{config: config, prefix: cmp.Or(config.Prefix, defaultPrefix), patience: defaultPatience, leaseTime: defaultLeaseTime}
	d.current, err = d.connect(rand.IntN(len(config.Endpoints)))
	return d, err
}

func (d *Datastore) connect(index int) (*member, error) {
	// A call that waited for its connection would end without saying what is wrong with that.
	failFast := func(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
		return invoke(ctx, method, request, reply, conn, append(options, grpc.WaitForReady(false))...)
	}
	endpoint := d.config.Endpoints[index]
	client, err := clientv3.New(clientv3.Config{
		Endpoints: []string{endpoint}, TLS: d.config.TLS, Logger: zap.NewNop(), MaxUnaryRetries: 1, MaxCallSendMsgSize: 2 * store.MaxObjectBytes,
		// A proxy in the environment is for registries.
		DialOptions: []grpc.DialOption{grpc.WithNoProxy(), grpc.WithChainUnaryInterceptor(failFast)},
	})
	return &member{client, endpoint, index}, err
}

// Close implements store.Datastore.
func (d *Datastore) Close() {
	d.membersMu.Lock()
	defer d.membersMu.Unlock()
	d.closed = true
	_ = d.current.Close()
}

func (d *Datastore) member() *member {
	d.membersMu.Lock()
	defer d.membersMu.Unlock()
	return d.current
}

// leave goes on to the next member, or to a new connection to the only one, and ends all calls to this.
func (d *Datastore) leave(m *member, fault error) {
	d.membersMu.Lock()
	defer d.membersMu.Unlock()
	if d.current != m || d.closed {
		return
	}
	d.misses, d.lastFault = d.misses+1, fmt.Errorf("%s: %s", m.endpoint, describe(fault))
	if next, err := d.connect((m.index + 1) % len(d.config.Endpoints)); err == nil {
		d.current = next
		go m.Close() // which waits for its watch
	}
}

// try makes a call that may be repeated, and leaves a member that fails it. limit is 0 for a small one.
func (d *Datastore) try(ctx context.Context, limit time.Duration, call func(context.Context, *member) error) error {
	d.membersMu.Lock()
	m := d.current
	// If no other member does better, then etcd is slow and changing does not help.
	if limit = cmp.Or(limit, quickCall); d.misses >= len(d.config.Endpoints) || len(d.config.Endpoints) == 1 {
		limit = max(limit, 2*quickCall)
	}
	d.membersMu.Unlock()
	attempt, cancel := context.WithTimeout(clientv3.WithRequireLeader(ctx), limit)
	defer cancel()
	err := call(attempt, m)
	if err == nil || refused(err) {
		d.membersMu.Lock()
		defer d.membersMu.Unlock()
		if d.misses, d.lastFault, d.answered = 0, nil, true; err != nil {
			d.lastFault = fmt.Errorf("%s: %s", m.endpoint, describe(err))
		}
	} else if ctx.Err() == nil {
		d.leave(m, err)
	}
	return err
}

// persist tries until it has an answer or ctx ends.
func (d *Datastore) persist(ctx context.Context, limit time.Duration, call func(context.Context, *member) error) error {
	for {
		if err := d.try(ctx, limit, call); err == nil || refused(err) || !pause.For(ctx, retryPause) {
			return err
		}
	}
}

// refused reports whether etcd has said no, so that the request had no effect and no other member would differ.
func refused(err error) bool {
	code := status.Code(err)
	if answer, is := errors.AsType[rpctypes.EtcdError](err); is {
		code = answer.Code()
	}
	switch code {
	case codes.InvalidArgument, codes.ResourceExhausted, codes.PermissionDenied, codes.Unauthenticated, codes.NotFound, codes.OutOfRange:
		return true
	}
	return false
}

func describe(err error) string {
	switch {
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, context.Canceled), status.Code(err) == codes.DeadlineExceeded:
		return "no answer"
	case errors.Is(err, rpctypes.ErrNoSpace):
		return err.Error() + ": compact and defragment it, or raise its --quota-backend-bytes, and then run 'etcdctl alarm disarm'"
	}
	return status.Convert(err).Message()
}

// unavailableError spares its text the words of ErrUnavailable, because reads fail too.
type unavailableError struct{ error }

func (unavailableError) Is(target error) bool { return target == store.ErrUnavailable }

func (d *Datastore) unavailable(err error) error {
	if refused(err) {
		return unavailableError{fmt.Errorf("etcd refuses: %s", describe(err))}
	}
	d.membersMu.Lock()
	defer d.membersMu.Unlock()
	if err = cmp.Or(d.lastFault, err); d.lastFault == nil {
		err = errors.New(describe(err))
	}
	err = fmt.Errorf("etcd is out of reach or has no quorum (%w)", err)
	// etcd hangs up on each of these mistakes, and which words that gives is a matter of timing.
	hangUps := []string{"server preface", "broken pipe", "connection reset", "remote error", "closed network connection"}
	if !d.answered && slices.ContainsFunc(hangUps, func(words string) bool { return strings.Contains(err.Error(), words) }) {
		err = fmt.Errorf("%w: check that this is its port for clients, whether that is http or https, and --datastore-certfile", err)
	}
	return unavailableError{err}
}

type tooLargeError struct{}

func (tooLargeError) Error() string {
	return "the object is larger than etcd takes, which is 1.5 MiB unless its --max-request-bytes is raised"
}

func (tooLargeError) Is(target error) bool { return target == store.ErrTooLarge }

// explain is for the error of a transaction.
func (d *Datastore) explain(err error) error {
	// gRPC turns down what is larger still, before etcd sees it.
	if errors.Is(err, rpctypes.ErrRequestTooLarge) || status.Code(err) == codes.ResourceExhausted {
		return tooLargeError{}
	}
	return d.unavailable(err)
}
