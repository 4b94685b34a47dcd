package views

import (
	"encoding/json"
	"testing"

	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// Scripts add these figures up, and would fail on a null.
func TestALiteTopicsHiddenFiguresStayNumbers(t *testing.T) {
	var row map[string]any
	encoded, _ := json.Marshal(NewLiteTopic(&apipb.LiteTopic{GroupHidden: true, BacklogHidden: true}))
	if err := json.Unmarshal(encoded, &row); err != nil || row["backlog"] != 0.0 || row["subscribers"] != 0.0 || row["backlog_hidden"] != true || row["group_hidden"] != true {
		t.Errorf("the row is %s (%v)", encoded, err)
	}
}
