package capture

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/google/nftables"
	"github.com/mdlayher/netlink"
)

const (
	tableName = "ziti_sidecar"
	// generationPrefix starts the names of the chain and the sets that one Apply makes.
	generationPrefix = "literals_"

	// A transaction is one message to the kernel, and all its replies queue up before the first is read. These keep
	// both within the socket buffers that a user namespace gets by default, where they cannot be forced.
	socketBuffer     = 1 << 20
	transactionBytes = 256 << 10
	transactionSteps = 96
	// elementsPerStep keeps a list of the longest keys under the 64 KiB of a netlink attribute, and pairs together.
	elementsPerStep = 768
	elementOverhead = 20

	// kernelTimeout ends the wait for replies that a kernel which refused a whole transaction does not send.
	kernelTimeout = 10 * time.Second
)

// firewall is our nftables table. Its socket stays open, because closing one waits for an RCU grace period.
type firewall struct {
	conn   *nftables.Conn // nil before the first use and after a failure
	socket *netlink.Conn

	steps, bytes int // in the transaction being built
}

func table() *nftables.Table {
	return &nftables.Table{Name: tableName, Family: nftables.TableFamilyINet}
}

// use runs f on an open socket. After a failure it drops the socket, on which replies may be left unread.
func (f *firewall) use(what string, do func() error) (err error) {
	if f.conn == nil {
		f.conn, err = nftables.New(nftables.AsLasting(), nftables.WithSockOptions(func(socket *netlink.Conn) error {
			f.socket = socket
			return errors.Join(socket.SetReadBuffer(socketBuffer), socket.SetWriteBuffer(socketBuffer))
		}))
	}
	if err == nil {
		err = f.socket.SetDeadline(time.Now().Add(kernelTimeout))
	}
	if err == nil {
		err = do()
	}
	if err != nil {
		f.close()
		return fmt.Errorf("%s nftables table %s: %w", what, tableName, firstOf(err))
	}
	return nil
}

// firstOf picks the cause from a failed transaction, whose later steps fail because of the first.
func firstOf(err error) error {
	var joined interface{ Unwrap() []error }
	for errors.As(err, &joined) {
		err = joined.Unwrap()[0]
	}
	return err
}

func (f *firewall) close() {
	if f.socket != nil {
		f.socket.Close()
	}
	*f = firewall{}
}

func (f *firewall) installed() (found bool, err error) {
	err = f.use("look for", func() error {
		tables, err := f.conn.ListTablesOfFamily(nftables.TableFamilyINet)
		found = slices.ContainsFunc(tables, func(t *nftables.Table) bool { return t.Name == tableName })
		return err
	})
	return found, err
}

// install adds or replaces the fixed rules in one transaction.
func (f *firewall) install(pool netip.Prefix, targets []tproxySocket) error {
	return f.use("write", func() error {
		f.conn.AddTable(table())
		f.conn.AddChain(named(chainLiterals))
		for _, c := range fixedChains(pool, targets) {
			c.Table = table()
			f.conn.AddChain(&c.Chain)
			f.refill(&c.Chain, c.rules...)
		}
		return f.commit()
	})
}

func (f *firewall) remove() error {
	return f.use("remove", func() error {
		f.conn.AddTable(table()) // so that it is no error if someone else has removed it
		f.conn.DelTable(table())
		return f.commit()
	})
}

// setLiterals builds a new generation of sets beside the old, turns to it in one step, and deletes the old. That
// is one transaction unless it is too large for one. It reports whether there was anything to do.
func (f *firewall) setLiterals(sets []literalSet) (changed bool, err error) {
	err = f.use("update", func() error {
		deletions, err := f.oldGenerations()
		if changed = len(deletions)+len(sets) > 0; err != nil || !changed {
			return err
		}
		turn, err := f.addGeneration(sets)
		if err != nil {
			return err
		}
		f.refill(named(chainLiterals), turn...)
		for _, deletion := range deletions {
			if err := f.makeRoom(1, 0); err != nil {
				return err
			}
			deletion()
		}
		return f.commit()
	})
	return changed, err
}

// oldGenerations asks the kernel, which also knows what a crash left half built, and returns the steps that delete them.
func (f *firewall) oldGenerations() (deletions []func(), err error) {
	chains, err := f.conn.ListChainsOfTableFamily(nftables.TableFamilyINet)
	if err != nil {
		return nil, err
	}
	for _, c := range chains {
		if c.Table.Name == tableName && strings.HasPrefix(c.Name, generationPrefix) {
			deletions = append(deletions, func() { f.conn.DelChain(named(c.Name)) })
		}
	}
	sets, err := f.conn.GetSets(table())
	for _, set := range sets {
		deletions = append(deletions, func() { f.conn.DelSet(set) })
	}
	return deletions, err
}

// addGeneration returns the rules that lead to the new chain.
func (f *firewall) addGeneration(sets []literalSet) ([]rule, error) {
	if len(sets) == 0 {
		return nil, nil
	}
	generation := f.conn.AddChain(named(generationPrefix + strconv.FormatInt(time.Now().UnixNano(), 36)))
	for i, literals := range sets {
		keyType := nftables.TypeInteger
		keyType.Bytes = uint32(len(literals.elements[0].Key))
		set := &nftables.Set{
			Table: table(), ID: uint32(i + 1), Name: fmt.Sprintf("%s_%d", generation.Name, i), Interval: true, KeyType: keyType,
		}
		if err := f.addSet(set, literals.elements); err != nil {
			return nil, err
		}
		f.addRule(generation, rule{literals.shape.lookup(set), jump(chainCapture)})
	}
	return []rule{{jump(generation.Name)}}, nil
}

func (f *firewall) addSet(set *nftables.Set, elements []nftables.SetElement) error {
	const steps = 3 // the set, and its rule, which the kernel echoes as well as acknowledges
	if err := f.makeRoom(steps, 0); err != nil {
		return err
	}
	if err := f.conn.AddSet(set, nil); err != nil {
		return err
	}
	for chunk := range slices.Chunk(elements, elementsPerStep) {
		if err := f.makeRoom(1, len(chunk)*(int(set.KeyType.Bytes)+elementOverhead)); err != nil {
			return err
		}
		if err := f.conn.SetAddElements(set, chunk); err != nil {
			return err
		}
	}
	return nil
}

func named(chain string) *nftables.Chain { return &nftables.Chain{Table: table(), Name: chain} }

func (f *firewall) refill(c *nftables.Chain, rules ...rule) {
	f.conn.FlushChain(c)
	for _, r := range rules {
		f.addRule(c, r)
	}
}

func (f *firewall) addRule(c *nftables.Chain, r rule) {
	f.conn.AddRule(&nftables.Rule{Table: c.Table, Chain: c, Exprs: slices.Concat(r...)})
}

// makeRoom commits what has been built, if the transaction cannot take so much more.
func (f *firewall) makeRoom(steps, bytes int) (err error) {
	if f.steps+steps > transactionSteps || f.bytes+bytes > transactionBytes {
		err = f.commit()
	}
	f.steps, f.bytes = f.steps+steps, f.bytes+bytes
	return err
}

func (f *firewall) commit() error {
	f.steps, f.bytes = 0, 0
	if err := f.socket.SetDeadline(time.Now().Add(kernelTimeout)); err != nil {
		return err
	}
	return f.conn.Flush()
}
