package report

import (
	_ "embed" // For the page's template.
	"html/template"
	"io"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/history"
)

//go:embed page.html
var pageSource string

var page = template.Must(template.New("page").Funcs(template.FuncMap{
	"printable": printable, "since": since, "number": number, "details": details,
}).Parse(pageSource))

func writePage(w io.Writer, run Run, verdict Verdict) error {
	// The SVG writer has escaped all text in the chart.
	return page.Execute(w, map[string]any{"Run": verdict, "Headline": headline(run), "Chart": template.HTML(newChart(run).svg())})
}

// details returns an operation's request, reply and error, a line each.
func details(op history.Op) (lines []string, err error) {
	for _, part := range []struct {
		label string
		value any
	}{{"request ", op.Request}, {"reply ", op.Reply}} {
		if part.value == nil {
			continue
		}
		text, err := asJSON(part.value)
		if err != nil {
			return nil, err
		}
		lines = append(lines, part.label+clip(text, 2*textBytes))
	}
	if op.Error != "" {
		lines = append(lines, "error "+op.Error)
	}
	return lines, nil
}
