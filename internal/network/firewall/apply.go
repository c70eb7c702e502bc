package firewall

import (
	"fmt"

	"github.com/google/nftables"
)

// TableName is mini's table in the inet family. No other table is touched.
const TableName = "mini"

// Apply replaces the table. A packet meets the old rules or the new, and a failure leaves the old.
func Apply(rules Ruleset) error {
	conn, err := nftables.New()
	if err != nil {
		return fmt.Errorf("open nftables: %w", err)
	}
	table := &nftables.Table{Family: nftables.TableFamilyINet, Name: TableName}
	conn.AddTable(table) // So that there is one to delete.
	conn.DelTable(table)
	conn.AddTable(table)
	// Every chain comes before any rule, which may jump to one.
	chains := make([]*nftables.Chain, len(rules.Chains))
	for i, chain := range rules.Chains {
		chains[i] = conn.AddChain(&nftables.Chain{Table: table, Name: chain.Name, Type: chain.Type, Hooknum: chain.Hook, Priority: chain.Priority})
	}
	for i, chain := range rules.Chains {
		for _, rule := range chain.Rules {
			conn.AddRule(&nftables.Rule{Table: table, Chain: chains[i], Exprs: rule})
		}
	}
	if err := conn.Flush(); err != nil {
		return fmt.Errorf("write the nftables table %q (the kernel needs nf_tables, nft_chain_nat, nft_masq and nft_fib_inet): %w", TableName, err)
	}
	return nil
}
