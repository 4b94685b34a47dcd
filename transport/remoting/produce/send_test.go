package produce_test

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/ferrymq/ferry/cluster"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/memory"
	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/remoting"
	"github.com/ferrymq/ferry/transport/remoting/remotingtest"
)

func TestASendIsStoredWhole(t *testing.T) {
	c, n, client := alone(t)
	must(t, client, message("t", "first"))
	reply := must(t, client, with(message("t", "second", "TAGS", "a|b", "KEYS", "k l", "json", "{\n\t}", "MAX_OFFSET", "7"), "e", "19", "h", "-4"))
	if got := reply.Fields; got.Get("queueId") != "3" || got.Get("queueOffset") != "0" || offsetsOf(t, reply)[0] != 1 {
		t.Errorf("the reply has %v", got)
	}
	// Go uses the long names.
	client.Must(remoting.SendMessage, "third", "topic", "t", "queueId", "3", "properties", string(remoting.NewProperties("UNIQ_KEY", "go")))
	stored := contents(t, c, "t")
	if place := stored[2].Placement; place.Queue != 3 || place.QueueOffset != 1 || stored[2].Message.Id != "go" {
		t.Errorf("the third message is %v", stored[2])
	}
	got := n.Take("t", "g", 3, time.Hour)[1].Message
	if got.Id != "second" || got.Tag != "a|b" || !slices.Equal(got.Keys, []string{"k", "l"}) || len(got.Properties) != 1 || got.Properties["json"] != "{\n\t}" ||
		got.Flag != -4 || got.BornMs != 1700000000000 || !strings.HasPrefix(got.BornHost, "127.") || got.SendId != 0 || got.Queue != nil {
		t.Errorf("a gRPC consumer gets %v", got)
	}
}

func TestTheSameIDIsStoredAgain(t *testing.T) {
	c, n, client := alone(t)
	n.Send("t", &apipb.Message{Id: "id", Body: []byte("grpc")})
	for _, body := range []string{"a", "a", "changed"} {
		must(t, client, message("t", body, "UNIQ_KEY", "id"))
	}
	expectBodies(t, c, "t", "grpc", "a", "a", "changed")
}

func batchOf(items ...remoting.BatchItem) *remoting.Frame {
	request := with(message("t", "batch"), "m", "true", "e", "2")
	request.Code, request.Body = remoting.SendBatch, nil
	for _, item := range items {
		request.Body = item.Append(request.Body)
	}
	return request
}

func TestABatchIsStoredTogetherOrNotAtAll(t *testing.T) {
	c, _, client := alone(t)
	java := remoting.BatchItem{Body: []byte("a"), Flag: 5, Properties: remoting.NewProperties("UNIQ_KEY", "id", "TRAN_MSG", "true")}
	reply := must(t, client, batchOf(java, java, remoting.BatchItem{Body: []byte("go")}, remoting.BatchItem{}))
	if offsets := offsetsOf(t, reply); !slices.Equal(offsets, []int64{0, 1, 2, 3}) || reply.Fields.Get("queueId") != "2" {
		t.Errorf("the reply has %v", reply.Fields)
	}
	if stored := contents(t, c, "t"); stored[0].Message.Flag != 5 || len(stored[2].Message.Id) != 32 || stored[2].Message.Id == stored[3].Message.Id {
		t.Errorf("the batch became %v", stored)
	}
	bad := remoting.BatchItem{Body: []byte("b"), Properties: remoting.NewProperties("DELAY", "soon")}
	if remark := expect(t, client, remoting.MessageIllegal, batchOf(java, bad)).Remark; !strings.Contains(remark, "message 2 of 2") {
		t.Errorf("the refusal says %q", remark)
	}
	cut := batchOf(java)
	cut.Body = cut.Body[:len(cut.Body)-1]
	expect(t, client, remoting.MessageIllegal, cut)
	expect(t, client, remoting.MessageIllegal, batchOf())
	expectBodies(t, c, "t", "a", "a", "go", "")
}

// A key takes 2 bytes to send and far more to hold, and the memory budget counts only the frame.
func TestABatchsKeysAndPropertiesAreBounded(t *testing.T) {
	c, _, client := alone(t)
	const each = 1 << 12
	item := remoting.BatchItem{Body: []byte("b"), Properties: remoting.NewProperties("KEYS", strings.Repeat("k ", each-1), "p", "v")}
	items := slices.Repeat([]remoting.BatchItem{item}, limits.RequestItems/each)
	must(t, client, batchOf(items...))
	oneMore := remoting.BatchItem{Body: []byte("b"), Properties: remoting.NewProperties("p", "v")}
	if remark := expect(t, client, remoting.MessageIllegal, batchOf(append(items, oneMore)...)).Remark; !strings.Contains(remark, strconv.Itoa(limits.RequestItems)) {
		t.Errorf("the refusal says %q", remark)
	}
	expectBodies(t, c, "t", slices.Repeat([]string{"b"}, len(items))...)
}

func TestSendsKeepTheirOrderAndABadOneFailsAlone(t *testing.T) {
	c, n, client := alone(t)
	createTopic(t, c, "t", apipb.TopicType_TOPIC_TYPE_NORMAL)
	const count = 600
	var want []string
	var replies []<-chan *remoting.Frame
	before := n.Running.Cluster().FSM().Applied()
	for i := range count {
		request := message("t", strconv.Itoa(i))
		if i%97 == 50 { // Only the leader knows that the topic takes no delay.
			request = message("t", "bad", "DELAY", "1")
		} else {
			want = append(want, strconv.Itoa(i))
		}
		replies = append(replies, start(t, client, request))
	}
	for i, replied := range replies {
		if reply := <-replied; (reply.Code == remoting.MessageIllegal) != (i%97 == 50) {
			t.Fatalf("send %d got %d: %s", i, reply.Code, reply.Remark)
		}
	}
	expectBodies(t, c, "t", want...)
	if entries := n.Running.Cluster().FSM().Applied() - before; entries >= uint64(len(want)) {
		t.Errorf("%d sends took %d entries, so none were gathered", len(want), entries)
	}
}

func TestOnewaySendsOutliveTheirConnection(t *testing.T) {
	c, _, client := alone(t)
	createTopic(t, c, "t", apipb.TopicType_TOPIC_TYPE_MIXED)
	var want []string
	for i := range 200 {
		want = append(want, strconv.Itoa(i))
		if err := client.Conn.Oneway(client.Context(), message("t", want[i])); err != nil {
			t.Fatal(err)
		}
	}
	client.Close()
	awaitBodies(t, c, "t", want...)
	// No reply was written, but a oneway send is never retried.
	must(t, remotingtest.Dial(t, c.Leader()), message("t", "0"))
	expectBodies(t, c, "t", append(want, "0")...)
}

func TestAMessageIsFittedToItsTopicsType(t *testing.T) {
	c, _, client := alone(t)
	for _, name := range []string{"NORMAL", "FIFO", "DELAY", "PRIORITY", "TRANSACTION", "LITE"} {
		createTopic(t, c, name, apipb.TopicType(apipb.TopicType_value["TOPIC_TYPE_"+name]))
	}
	longKey := strings.Repeat("k", 300)
	for _, topic := range []string{"NORMAL", "FIFO", "DELAY", "PRIORITY"} {
		must(t, client, with(message(topic, "plain"), "e", "21", "h", "3"))
		must(t, client, message(topic, "keyed", "__SHARDINGKEY", longKey))
		must(t, client, message(topic, "overdue", "TIMER_DELIVER_MS", "5"))
		expectBodies(t, c, topic, "plain", "keyed", "overdue")
		stored := contents(t, c, topic)
		plain, keyed := stored[0].Message, stored[1].Message
		if isFIFO := topic == "FIFO"; (plain.MessageGroup == "5") != isFIFO || (keyed.MessageGroup == longKey) != isFIFO ||
			(keyed.Properties["__SHARDINGKEY"] == longKey) == isFIFO || plain.Flag != 3 || stored[0].Placement.Queue != 5 {
			t.Errorf("topic %s holds %v", topic, stored)
		}
	}
	must(t, client, message("LITE", "lite", "__LITE_TOPIC", "l"))
	for _, refused := range []*remoting.Frame{
		message("NORMAL", "x", "DELAY", "1"), message("FIFO", "x", "DELAY", "1"), message("FIFO", "x", "TRAN_MSG", "true"), message("TRANSACTION", "x"), message("LITE", "x"),
	} {
		if remark := expect(t, client, remoting.MessageIllegal, refused).Remark; !strings.Contains(remark, "--type mixed") {
			t.Errorf("the refusal says %q", remark)
		}
	}
}

func TestLimits(t *testing.T) {
	c, n, client := alone(t)
	many := []string{}
	for i := range 1000 {
		many = append(many, "p"+strconv.Itoa(i), strings.Repeat("v", 24))
	}
	must(t, client, message("t", "many", many...))
	must(t, client, message("t", strings.Repeat("b", limits.BodyBytes)))
	for _, refused := range []*remoting.Frame{
		message("t", ""), message("t", strings.Repeat("b", limits.BodyBytes+1)), message("t", "x", "p", strings.Repeat("v", limits.ClassicPropertyBytes)),
		message("t", "x", "UNIQ_KEY", strings.Repeat("i", limits.MessageIDBytes+1)), message("no spaces", "x"), message("", "x"), with(message("t", "x"), "e", "first"),
		message("t", "x", "TIMER_DELAY_SEC", "9223372036854775807"), message("%DLQ%g", "x", "DELAY", "1"),
	} {
		expect(t, client, remoting.MessageIllegal, refused)
	}
	if stored := contents(t, c, "t"); len(stored) != 2 || len(stored[0].Message.Properties) != 1000 {
		t.Errorf("the topic has %d messages", len(stored))
	}
	n.Set(&apipb.Settings{AutoCreate: new(false)})
	expect(t, client, remoting.TopicNotFound, message("missing", "x"))
}

func compressed(t *testing.T, body []byte, codec remoting.SysFlag) *remoting.Frame {
	t.Helper()
	request := with(message("t", "packed"), "f", strconv.Itoa(int(codec|remoting.Compressed)))
	var err error
	if request.Body, err = remoting.Deflate(body, codec); err != nil {
		t.Fatal(err)
	}
	return request
}

func TestBodiesAreStoredInflated(t *testing.T) {
	c, _, client := alone(t)
	var want []string
	for _, codec := range []remoting.SysFlag{0, remoting.Zlib, remoting.LZ4, remoting.Zstandard} {
		for _, size := range []int{5000, 64 << 10, 70_001} {
			body := bytes.Repeat([]byte("0123456"), size)[:size]
			must(t, client, compressed(t, body, codec))
			want = append(want, string(body))
		}
		cut := compressed(t, []byte(want[0]), codec)
		cut.Body = cut.Body[:len(cut.Body)/2]
		expect(t, client, remoting.MessageIllegal, cut)
	}
	expect(t, client, remoting.MessageIllegal, compressed(t, make([]byte, limits.BodyBytes+1), remoting.Zstandard))
	expectBodies(t, c, "t", want...)
}

// The frames that wait behind a body hold the memory for requests, so its inflated form must not need that.
func TestLongLargeCompressedSendsDoNotBlockEachOther(t *testing.T) {
	c := nodetest.Start(t, 1, func(_ string, tuning *cluster.Tuning) { tuning.MemoryBytes = memory.LeastBytes })
	client, body := remotingtest.Dial(t, c.Leader()), make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(body[:len(body)/2])
	request := compressed(t, body, remoting.LZ4)
	createTopic(t, c, "t", apipb.TopicType_TOPIC_TYPE_MIXED)
	const count = 20
	for range count {
		if err := client.Conn.Oneway(client.Context(), request); err != nil {
			t.Fatal(err)
		}
	}
	awaitBodies(t, c, "t", slices.Repeat([]string{string(body)}, count)...)
}

func TestTimersFireAndCanBeRecalled(t *testing.T) {
	c, _, client := alone(t)
	must(t, client, with(message("t", "level", "DELAY", "17"), "e", "6"))
	reply := must(t, client, message("t", "recalled", "TIMER_DELAY_SEC", "1800"))
	fired := must(t, client, message("t", "time", "TIMER_DELIVER_MS", strconv.FormatInt(c.Now().Add(40*time.Minute).UnixMilli(), 10)))
	if offsetsOf(t, reply)[0] != -1 {
		t.Errorf("a timer's reply names a stored message: %v", reply.Fields)
	}
	handle := reply.Fields.Get("recallHandle")
	createTopic(t, c, "other", apipb.TopicType_TOPIC_TYPE_MIXED)
	client.Expect(remoting.MessageIllegal, remoting.RecallMessage, nil, "topic", "other", "recallHandle", handle)
	client.Expect(remoting.MessageIllegal, remoting.RecallMessage, nil, "topic", "t", "recallHandle", "nonsense")
	if id := client.Must(remoting.RecallMessage, nil, "topic", "t", "recallHandle", handle).Fields.Get("msgId"); id != "recalled" {
		t.Errorf("the recall names %q", id)
	}
	expectBodies(t, c, "t")
	c.Advance(45 * time.Minute)
	awaitBodies(t, c, "t", "time")
	client.Expect(remoting.SystemError, remoting.RecallMessage, nil, "topic", "t", "recallHandle", fired.Fields.Get("recallHandle"))
	c.Advance(20 * time.Minute)
	awaitBodies(t, c, "t", "time", "level")
	if queue := contents(t, c, "t")[1].Placement.Queue; queue != 6 {
		t.Errorf("the timer fired into queue %d", queue)
	}
}

func TestANamespaceHasItsOwnTopics(t *testing.T) {
	c, n, _ := alone(t)
	client := remotingtest.DialWith(t, n.Address, remoting.Options{Namespace: "prod"})
	must(t, client, message("t", "a"))
	must(t, client, message("%DLQ%g", "b"))
	client.Must(remoting.RecallMessage, nil, "topic", "t", "recallHandle", must(t, client, message("t", "c", "DELAY", "18")).Fields.Get("recallHandle"))
	expectBodies(t, c, "prod%t", "a")
	expectBodies(t, c, "%DLQ%prod%g", "b")
}

func TestAnOldClusterTakesNoClassicField(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 1, func(_ string, tuning *cluster.Tuning) { tuning.FeatureLevel = 2 })
	for _, sent := range []*apipb.Message{{Queue: new(uint32)}, {Flag: 1}, {SendId: 1}} {
		sent.Id, sent.Body = "id", []byte("b")
		if _, err := c.Leader().Admin().Send(c.Context(), &apipb.SendRequest{Topic: "t", Messages: []*apipb.Message{sent}}); err == nil || !strings.Contains(err.Error(), "upgrade") {
			t.Errorf("%v gave %v", sent, err)
		}
	}
}
