package cli

import (
	"fmt"
	"io"
	"math"
	"os"
	"strings"

	"github.com/drover-project/drover/internal/provider"
)

func formatAmount(amount float64, currency string) string {
	sign := "+"
	if amount < 0 {
		sign = "-"
	}
	if currency == "USD" {
		return fmt.Sprintf("%s$%.2f", sign, math.Abs(amount))
	}
	return fmt.Sprintf("%s%.2f %s", sign, math.Abs(amount), currency)
}

func describeTotal(cost *provider.Cost) string {
	return formatAmount(cost.Monthly, cost.Currency) + " a month, at list price"
}

func describeQuantity(item provider.CostItem) string {
	return strings.TrimSpace(fmt.Sprintf("%+d %s", item.Quantity, item.Unit))
}

func writeCost(w *os.File, cost *provider.Cost) {
	if cost == nil {
		return
	}
	writeWrapped(w, "cost: ", describeTotal(cost), hangingIndent)
	var nameWidth, amountWidth int
	for _, item := range cost.Items {
		nameWidth = max(nameWidth, len(item.Name))
		amountWidth = max(amountWidth, len(formatAmount(item.Monthly, cost.Currency)))
	}
	for _, item := range cost.Items {
		fmt.Fprintf(w, "  %*s  %-*s  %s\n", amountWidth, formatAmount(item.Monthly, cost.Currency), nameWidth, item.Name, describeQuantity(item))
	}
	writeWrapped(w, "  not counted: ", strings.Join(cost.NotCounted, "; "), hangingIndent)
}

func writeMarkdownCost(w io.Writer, cost *provider.Cost) {
	if cost == nil {
		return
	}
	fmt.Fprintf(w, "\n**Cost: %s**\n\n| Item | Change | A month |\n| --- | ---: | ---: |\n", markdownText(describeTotal(cost)))
	for _, item := range cost.Items {
		amount := formatAmount(item.Monthly, cost.Currency)
		fmt.Fprintf(w, "| %s | %s | %s |\n", markdownText(item.Name), describeQuantity(item), markdownText(amount))
	}
	fmt.Fprintf(w, "\nNot counted: %s.\n", markdownText(strings.Join(cost.NotCounted, "; ")))
}
