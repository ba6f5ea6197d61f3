package report

import (
	"encoding/csv"
	"fmt"
	"io"
	"strconv"
	"strings"
)

// The columns of the CSV. Programs read them by position too, so add new ones at the end.
const (
	colKind = iota
	colName
	colNodes
	colFinalNodes
	colPods
	colHourlyCost
	colFinalHourlyCost
	colHourlySaving
	colMonthlySaving
	colEvictions
	colWorkloads
	colFinalWorkloads
	colDetail
	csvColumns
)

type csvRow [csvColumns]string

var csvHeader = csvRow{"kind", "name", "nodes", "finalNodes", "pods", "hourlyCost", "finalHourlyCost", "hourlySaving", "monthlySaving",
	"evictions", "workloads", "finalWorkloads", "detail"}

// WriteCSV writes the outlook, which must be set, as one table. The first column says what each row is.
func (s *Savings) WriteCSV(out io.Writer) error {
	rows := []csvRow{csvHeader, costRow("total", Cost{"all", s.HourlyCost, s.FinalHourlyCost, s.Evictions}).withNodes(s.Nodes, s.FinalNodes)}
	if h := s.HandedOver; h != nil {
		row := costRow("handedOver", Cost{"all", s.HourlyCost, h.FinalHourlyCost, h.Evictions}).withNodes(s.Nodes, h.FinalNodes)
		row[colPods] = strconv.Itoa(h.Pods)
		rows = append(rows, row)
	}
	if w := s.WhatIf; w != nil {
		rows = append(rows, costRow("unedited", Cost{"all", s.HourlyCost, w.UneditedFinalHourlyCost, w.UneditedEvictions}))
	}
	for _, pool := range s.Pools {
		rows = append(rows, costRow("pool", pool.Cost).withNodes(pool.Nodes, pool.FinalNodes))
	}
	for _, namespace := range s.Namespaces {
		row := costRow("namespace", namespace.Cost)
		row[colPods] = strconv.Itoa(namespace.Pods)
		rows = append(rows, row)
	}
	rows = append(rows, costRow("idle", Cost{Name: "all", HourlyCost: s.IdleHourlyCost, FinalHourlyCost: s.FinalIdleHourlyCost}))
	for _, b := range s.Blockers {
		row := csvRow{colKind: "blocker", colName: string(b.Cause), colFinalNodes: strconv.Itoa(b.Nodes), colFinalHourlyCost: hourly(b.HourlyCost),
			colDetail: strings.Join(b.Examples, "; ")}
		if b.Liftable {
			row = row.withSaving(b.HourlySaving)
		}
		rows = append(rows, row)
	}
	now, final := s.Concentration.Exposure, s.Concentration.Final
	rows = append(rows, exposureRow("onOneNode", now.OnOneNode, final.OnOneNode), exposureRow("inOneZone", now.InOneZone, final.InOneZone),
		exposureRow("worstNode", now.WorstNode, final.WorstNode), exposureRow("worstZone", now.WorstZone, final.WorstZone))
	for _, node := range s.Drifted {
		rows = append(rows, csvRow{colKind: "drifted", colName: node.Name(), colHourlyCost: hourly(node.Price), colDetail: node.Why()})
	}
	rows = append(rows, csvRow{colKind: "prices", colName: string(s.PriceSource), colDetail: strings.Join(s.priceWarnings(), " ")})
	for _, note := range s.caveats() {
		rows = append(rows, csvRow{colKind: "note", colDetail: note})
	}

	records := make([][]string, len(rows))
	for i := range rows {
		rows[i][colName], rows[i][colDetail] = asText(rows[i][colName]), asText(rows[i][colDetail])
		records[i] = rows[i][:]
	}
	return csv.NewWriter(out).WriteAll(records)
}

func costRow(kind string, c Cost) csvRow {
	return csvRow{colKind: kind, colName: c.Name, colHourlyCost: hourly(c.HourlyCost), colFinalHourlyCost: hourly(c.FinalHourlyCost),
		colEvictions: strconv.Itoa(c.Evictions)}.withSaving(roundDollars(c.HourlyCost - c.FinalHourlyCost))
}

func exposureRow(name string, now, final int) csvRow {
	return csvRow{colKind: "concentration", colName: name, colWorkloads: strconv.Itoa(now), colFinalWorkloads: strconv.Itoa(final)}
}

func (r csvRow) withNodes(now, final int) csvRow {
	r[colNodes], r[colFinalNodes] = strconv.Itoa(now), strconv.Itoa(final)
	return r
}

func (r csvRow) withSaving(saving float64) csvRow {
	r[colHourlySaving], r[colMonthlySaving] = hourly(saving), fmt.Sprintf("%.2f", saving*hoursInMonth)
	return r
}

// asText puts an apostrophe before a cell that a spreadsheet would take for a formula, or for a number such as 1e5 or 007.
func asText(cell string) string {
	_, notNumber := strconv.ParseFloat(cell, 64)
	if trimmed := strings.TrimLeft(cell, " \t\r\n"); notNumber == nil || trimmed != "" && strings.ContainsRune("=+-@", rune(trimmed[0])) {
		return "'" + cell
	}
	return cell
}
