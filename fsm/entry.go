package fsm

import (
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/proposal"
)

// Encode returns a command as the log holds it. Its result is a *statepb.Result, which
// the caller must not change.
func Encode(command *statepb.Command) ([]byte, error) {
	if command.GetKind() == nil {
		// Applying it would stop every replica, as an unknown command must.
		return nil, fault.New(apipb.Code_INTERNAL, "a command has no kind")
	}
	return command.MarshalVT()
}

func decodeEntry(data []byte) (header proposal.Header, commands []*statepb.Command, err error) {
	header, err = proposal.Decode(data, func(encoded []byte) error {
		command, err := decodeCommand(encoded)
		commands = append(commands, command)
		return err
	})
	return header, commands, err
}

// decodeCommand lets a produce share the entry's memory, which saves copying
// its bodies, and an ack has only numbers. The other commands are small, and the
// state keeps parts of them.
func decodeCommand(data []byte) (*statepb.Command, error) {
	command := &statepb.Command{}
	if err := command.UnmarshalVTUnsafe(data); err != nil || command.GetProduce() != nil || command.GetAck() != nil {
		return command, err
	}
	command = &statepb.Command{}
	return command, command.UnmarshalVT(data)
}
