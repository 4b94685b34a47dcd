package main

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"os"
	"strings"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
)

func main() {
	ferry := strings.Split(cmp.Or(os.Getenv("NAMESRV_ADDR"), "127.0.0.1:8081"), ";")

	billing, err := rocketmq.NewPushConsumer(consumer.WithNameServer(ferry), consumer.WithGroupName("billing"))
	check(err)
	check(billing.Subscribe("orders", consumer.MessageSelector{},
		func(_ context.Context, messages ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
			fmt.Println(string(messages[0].Body)) // a second later
			return consumer.ConsumeSuccess, nil
		}))
	check(billing.Start())

	shop, err := rocketmq.NewProducer(producer.WithNameServer(ferry), producer.WithGroupName("shop"), producer.WithInstanceName("shop"))
	check(err)
	check(shop.Start())
	_, err = shop.SendSync(context.Background(), primitive.NewMessage("orders", []byte("order 42 is unpaid")).WithDelayTimeLevel(1))
	check(err)
	select {}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
