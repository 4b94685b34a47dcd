package query

import (
	"github.com/ferrymq/ferry/fsm/imports"
	"github.com/ferrymq/ferry/fsm/state"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

const importPageBytes = 128 << 10

// ImportStatus returns what imports have brought to a topic, with a page of its positions.
func (r *Reader) ImportStatus(request *apipb.ImportStatusRequest) (*apipb.ImportStatus, error) {
	return state.Read(r.state, func(v *state.View) (*apipb.ImportStatus, error) {
		topic, err := v.Catalog.Topic(request.Topic)
		if err != nil {
			return nil, err
		}
		rows, err := v.KVSnapshot()
		if err != nil {
			return nil, v.Damage.Report(err)
		}
		status, err := imports.Status(rows, topic.Id, request.After, importPageBytes, func(id uint64) string { return v.Catalog.GroupsByID[id].GetName() })
		if closeErr := rows.Close(); err == nil {
			err = closeErr
		}
		if err != nil {
			return nil, v.Damage.Report(err)
		}
		return status, nil
	})
}
