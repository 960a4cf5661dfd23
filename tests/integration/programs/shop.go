// Subjects in Go. Each mode but "busy" ends the program.
package main

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"time"
)

type cart struct{ items []int }

func (c *cart) item(index int) int { return c.items[index] } // It is inlined.

//go:noinline
func checkOut(mode string, c *cart) int {
	switch mode {
	case "index":
		return c.item(len(mode))
	case "nil":
		return (*cart)(nil).item(0)
	case "text":
		panic("no stock of " + mode + "\x1b[2J")
	case "error":
		panic(fmt.Errorf("paying: %w", errors.New("declined")))
	case "number":
		panic(len(mode) - 1000)
	case "again":
		defer func() { panic("while cleaning up") }()
		panic("first")
	case "unlock":
		new(sync.Mutex).Unlock()
	case "exit":
		os.Exit(2)
	case "recovered":
		defer func() { _ = recover(); os.Exit(2) }()
		return (*cart)(nil).item(0)
	case "busy":
		fmt.Println("ready")
		for {
			c.items = append(make([]int, 0, 500), c.item(0))
		}
	}
	return 0
}

//go:noinline
func serve(mode string) { fmt.Println(checkOut(mode, &cart{[]int{1}})) }

func main() {
	if os.Args[1] == "deadlock" {
		select {}
	}
	go serve(os.Args[1])
	time.Sleep(time.Minute)
}
