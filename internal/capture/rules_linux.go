package capture

import (
	"net/netip"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
)

// The bits that the rules use. A packet's mark is diverted while it is on its way through lo to a socket of ours.
// A flow's mark, in conntrack, says which of its directions is diverted.
const (
	diverted = Mark | 0x40 // none of Istio's marks has 0x40, and alone it means nothing to us

	divertOriginal = diverted
	divertReply    = Mark
)

// The chains that rules jump to.
const (
	chainCapture  = "capture"
	chainDivert   = "divert"
	chainOwn      = "own"
	chainDeliver  = "deliver"
	chainLiterals = "literals" // Apply alone fills it, so it passes from one run to the next as it is
)

// afterNAT puts the output chain behind a service mesh's redirect. A flow that the mesh takes is local by then, and
// it is the proxy's own connection that gets captured.
const afterNAT = -90

type rule = []clause

type chain struct {
	nftables.Chain
	rules []rule
}

func regular(name string, rules ...rule) chain { return chain{nftables.Chain{Name: name}, rules} }

func hooked(name string, kind nftables.ChainType, hook *nftables.ChainHook, priority nftables.ChainPriority, rules ...rule) chain {
	return chain{nftables.Chain{Name: name, Type: kind, Hooknum: hook, Priority: &priority}, rules}
}

// fixedChains returns all but the literal addresses, each chain after those that it jumps to.
func fixedChains(pool netip.Prefix, targets []tproxySocket) []chain {
	const filter = nftables.ChainTypeFilter
	return []chain{
		regular(chainDivert, rule{changeMark(0, diverted), accept()}),
		regular(chainCapture, rule{markFlow(divertOriginal), jump(chainDivert)}),
		regular(chainOwn,
			// We speak from another's address, to the application in a UDP flow that conntrack has forgotten.
			// The answers must come back to us.
			rule{stateIn(expr.CtStateBitNEW), toLoopback(), isAddedSourceAddr(), markFlow(divertReply)},
			rule{accept()},
		),
		regular(chainDeliver, deliverRules(targets)...),
		hooked("output", nftables.ChainTypeRoute, nftables.ChainHookOutput, afterNAT, outputRules(pool)...),
		// A socket bound to a device, or a lost routing rule, must not let a captured packet out.
		hooked("postrouting", filter, nftables.ChainHookPostrouting, *nftables.ChainPriorityFilter,
			rule{marked(diverted), notToLoopback(), drop()}),
		hooked("prerouting", filter, nftables.ChainHookPrerouting, *nftables.ChainPriorityMangle,
			rule{marked(diverted), fromLoopback(), jump(chainDeliver)}),
		// Not in prerouting, where many kernels leak a route for each looped packet that they reject.
		hooked("input", filter, nftables.ChainHookInput, *nftables.ChainPriorityMangle,
			rule{marked(diverted), fromLoopback(), resetTCP()}),
	}
}

// outputRules decide at the first packet of a flow, and follow conntrack from then on.
func outputRules(pool netip.Prefix) []rule {
	return []rule{
		{marked(Mark), jump(chainOwn)},
		{directionIs(ctOriginal), flowMarked(divertOriginal), jump(chainDivert)},
		{directionIs(ctReply), flowMarked(divertReply), jump(chainDivert)},
		{directionIs(ctReply), accept()},
		{destinationIn(pool), jump(chainCapture)},
		{stateIn(expr.CtStateBitESTABLISHED | expr.CtStateBitRELATED), accept()},
		{midStream(), accept()}, // of a connection older than conntrack's knowledge
		{destinationIn(netip.MustParsePrefix("fe80::/10")), accept()},

		// The lookup is made as our own sockets', which do not see the routes of last resort: those are local too.
		{changeMark(0, Mark)},
		{destinationStays(), changeMark(Mark, 0), accept()},
		{changeMark(Mark, 0)},

		{jump(chainLiterals)},

		{translated(), accept()}, // this hook is still told the device of its first destination
		// Not captured and not local, yet bound for lo: it has no route but one of ours, and fails as it would without.
		{unmarked(), toLoopback(), resetTCP()},
		{unmarked(), toLoopback(), drop()},
	}
}

// deliverRules fail closed when the sockets are gone. A new connection is dropped, so that its retries reach the
// next run. An old one keeps its mark, for the input chain to reset it.
func deliverRules(targets []tproxySocket) (rules []rule) {
	for _, to := range targets {
		rules = append(rules, rule{deliverTo(to), changeMark(diverted, 0), accept()})
	}
	return append(rules, rule{midStream(), accept()}, rule{drop()})
}
