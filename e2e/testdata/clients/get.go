// Command get prints the body at each URL, with Go's default HTTP client.
package main

import (
	"io"
	"log"
	"net/http"
	"os"
)

func main() {
	for _, url := range os.Args[1:] {
		response, err := http.Get(url)
		if err == nil {
			_, err = io.Copy(os.Stdout, response.Body)
		}
		if err != nil {
			log.Fatal(err)
		}
	}
}
