package firewall

import (
	"net"
	"net/netip"
	"slices"

	"github.com/google/nftables/expr"
)

// Offsets in the IPv4 header.
const (
	sourceOffset      = 12
	destinationOffset = 16
)

func rule(parts ...Rule) Rule { return slices.Concat(parts...) }

func drop() Rule { return Rule{&expr.Verdict{Kind: expr.VerdictDrop}} }

// inputLinkPrefix is `iifname "PREFIX*"`: without a closing zero, only the prefix is compared.
func inputLinkPrefix(prefix string) Rule {
	return Rule{
		&expr.Meta{Key: expr.MetaKeyIIFNAME, Register: 1},
		&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: []byte(prefix)},
	}
}

// family is `meta nfproto PROTOCOL`.
func family(protocol byte) Rule {
	return Rule{
		&expr.Meta{Key: expr.MetaKeyNFPROTO, Register: 1},
		&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: []byte{protocol}},
	}
}

// address is `ip saddr PREFIX` or `ip daddr PREFIX`. It must follow a match on the family.
func address(offset uint32, operator expr.CmpOp, prefix netip.Prefix) Rule {
	return Rule{
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: offset, Len: 4},
		&expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: 4, Mask: net.CIDRMask(prefix.Bits(), 32), Xor: make([]byte, 4)},
		&expr.Cmp{Op: operator, Register: 1, Data: prefix.Masked().Addr().AsSlice()},
	}
}

// noRouteBack is `fib saddr . iif oif 0`: an answer would not leave by the link that the packet came in on.
func noRouteBack() Rule {
	return Rule{
		&expr.Fib{Register: 1, FlagSADDR: true, FlagIIF: true, ResultOIF: true},
		&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: make([]byte, 4)},
	}
}
