package cmdutil

import (
	"fmt"
	"strings"

	"github.com/ferrymq/ferry/internal/cli/output"
	"github.com/ferrymq/ferry/internal/units"
)

// maxTopicsShown bounds the topics that a restore names.
const maxTopicsShown = 10

// PrintHeldTopics lists the topics whose timers a restore or a recovery paused, and the command
// that resumes them.
func PrintHeldTopics(out *output.Printer, topics []string, resumeFlag string) {
	if len(topics) == 0 {
		return
	}
	names := strings.Join(topics[:min(len(topics), maxTopicsShown)], ", ")
	if more := len(topics) - maxTopicsShown; more > 0 {
		names += fmt.Sprintf(" and %d more", more)
	}
	out.Linef("Timers are held in %s: %s. No timer or schedule fires there, new ones included, until you resume them.", units.Count(len(topics), "topic"), names)
	out.Linef("Cancel what must not fire, and then run:")
	out.Linef("  ferry timer resume %s", resumeFlag)
}
