package main

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/ziti-sidecar/ziti-sidecar/enroll"
	"github.com/ziti-sidecar/ziti-sidecar/internal/fault"
	"github.com/ziti-sidecar/ziti-sidecar/internal/identity"
	"github.com/ziti-sidecar/ziti-sidecar/internal/overlay"
	"github.com/ziti-sidecar/ziti-sidecar/internal/retry"
	"github.com/ziti-sidecar/ziti-sidecar/internal/wake"
)

const (
	// slowPoll is what a poll rate of 0 means, as it does to `ziti tunnel`.
	slowPoll = 5 * time.Minute
	// otherEnrollmentTimeout is how long a command waits for the identity file after another one has spent their shared token.
	otherEnrollmentTimeout = time.Second
)

// joinNetworks finds the identities, enrolling if it must, and gives the tunnel a network for each.
func (c *sidecar) joinNetworks(ctx context.Context) error {
	ids, enrolled, err := c.identities(ctx, c.dialer, c.tunnel.Block)
	if c.oneOff && (fault.Is(err, fault.TokenRejected) || errors.Is(err, fs.ErrExist) || errors.Is(err, enroll.ErrOutcomeUnknown)) {
		ids, err = c.awaitOtherEnrollment(ctx, err)
	}
	if err != nil {
		return err
	}
	c.tunnel.Block(fault.New(fault.Starting, "the sidecar is starting"))
	joined := c.joinAll(ids)
	if !c.oneOff && !enrolled && c.usesWholeDirectory() && slices.Contains(identityFiles(c.identityDir), ids[0].Path) {
		c.tunnel.Go(joined.followDirectory)
	}
	return c.checkControllersOutsidePool(ctx, c.dialer, ids)
}

// awaitOtherEnrollment is for commands that started at once with one token. It returns failure unless one of them
// has written the identity file.
func (c *sidecar) awaitOtherEnrollment(ctx context.Context, failure error) ([]*identity.Identity, error) {
	ctx, cancel := context.WithTimeout(ctx, otherEnrollmentTimeout)
	defer cancel()
	for {
		if id, err := identity.Load(c.identityPath()); err == nil {
			return []*identity.Identity{id}, nil
		}
		if !retry.Sleep(ctx, credentialsPoll, nil) {
			return nil, failure
		}
	}
}

// joinedNetworks knows which file each of the tunnel's networks came from.
type joinedNetworks struct {
	*sidecar
	count  int
	byPath map[string]int // to the network's index
}

// joinAll gives the tunnel its first networks, which start to log in at once.
func (c *sidecar) joinAll(ids []*identity.Identity) *joinedNetworks {
	joined := &joinedNetworks{sidecar: c, byPath: map[string]int{}}
	for _, id := range ids {
		joined.join(id, len(ids) > 1)
	}
	return joined
}

func (j *joinedNetworks) join(id *identity.Identity, oneOfSeveral bool) {
	config := overlay.Config{
		Index: j.count, Identity: id, Dialer: j.dialer, Via: j.runtimeVia(), Version: version, Budget: j.budget,
		Poll: cmp.Or(j.poll, slowPoll), ReadOnly: j.oneOff,
		OnChange: j.tunnel.Changed, OnLimit: j.tunnel.Limited, WatchWakes: wake.Watch, Log: j.log,
	}
	if oneOfSeveral {
		config.Log = j.log.With("identity", id.ID())
	}
	j.tunnel.Join(overlay.New(config))
	j.byPath[id.Path] = j.count
	j.count++
}

// followDirectory joins the identities that are added to --identity-dir, and leaves those that are removed. Each
// network follows changes to its own file.
func (j *joinedNetworks) followDirectory(ctx context.Context) {
	missing, unusable := map[string]bool{}, map[string]string{}
	for retry.Sleep(ctx, overlay.FileCheckEvery, nil) {
		for _, path := range identityFiles(j.identityDir) {
			if _, known := j.byPath[path]; known {
				continue
			}
			switch id, err := loadFromDirectory(path); {
			case id != nil:
				j.log.Info("an identity was added", "identity", id.ID(), "file", path)
				j.join(id, true)
			case err != nil && unusable[path] != err.Error():
				unusable[path] = err.Error()
				j.log.Warn("a new identity file cannot be used", "error", err)
			}
		}
		for path, index := range j.byPath {
			// A file must be missing twice, since some programs replace one by removing it first.
			_, err := os.Stat(path)
			wasMissing := missing[path]
			missing[path] = errors.Is(err, fs.ErrNotExist)
			if wasMissing && missing[path] {
				j.log.Info("an identity was removed", "file", path)
				j.tunnel.Leave(index)
				delete(j.byPath, path)
				delete(missing, path)
			}
		}
	}
}
