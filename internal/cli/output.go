package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode/utf16"

	"github.com/spf13/cobra"
)

func oneOf(choices ...string) func(string) (string, error) {
	return func(text string) (string, error) {
		if text = strings.ToLower(text); !slices.Contains(choices, text) {
			return "", fmt.Errorf("want %s", strings.Join(choices, " or "))
		}
		return text, nil
	}
}

// addReportFormat declares --output. The function that it gives prints value as JSON, or calls asText.
func addReportFormat(cmd *cobra.Command) func(value any, asText func(io.Writer)) error {
	format := "text"
	// "table" is k3s's word.
	cmd.Flags().VarP(parsed(&format, "format", format, oneOf("text", "json", "table")), "output", "o", "text or json")
	_ = cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions([]string{"text", "json"}, cobra.ShellCompDirectiveNoFileComp))
	return func(value any, asText func(io.Writer)) error {
		if format == "json" {
			return printGraphicJSON(cmd.OutOrStdout(), value)
		}
		table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 3, ' ', 0)
		asText(table)
		return table.Flush()
	}
}

// printGraphicJSON also escapes the controls that JSON allows and a terminal obeys.
func printGraphicJSON(out io.Writer, value any) error {
	encoded, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	var text strings.Builder
	for _, r := range string(encoded) {
		if r == '\n' || strconv.IsGraphic(r) {
			text.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&text, `\u%04x`, unit)
		}
	}
	_, err = fmt.Fprintln(out, text.String())
	return err
}

// plain escapes whatever could break a table or drive a terminal.
func plain(text string) string {
	var safe strings.Builder
	for _, r := range text {
		if strconv.IsGraphic(r) {
			safe.WriteRune(r)
		} else {
			safe.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return safe.String()
}

// printCells prints one line of a table.
func printCells(out io.Writer, cells ...any) {
	texts := make([]string, len(cells))
	for i, cell := range cells {
		texts[i] = plain(fmt.Sprint(cell))
	}
	fmt.Fprintln(out, strings.Join(texts, "\t"))
}
