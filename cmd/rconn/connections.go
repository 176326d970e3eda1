package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/rdmaconn/rdmaconn/internal/conntable"
	"github.com/rdmaconn/rdmaconn/internal/printable"
	"github.com/rdmaconn/rdmaconn/rconn"
)

func statusCommand() *cli.Command {
	var transports transportList
	return &cli.Command{
		Name:      "status",
		Usage:     "list a running program's connections, as ss would",
		UsageText: "rconn status [options] URL",
		Description: `The program must serve the handler of package rconndebug. In the URL, the scheme
is http, the host localhost and the path /debug/rconn, unless you give others.

Examples:
  rconn status :6060
  rconn status db1:6060
  rconn status https://db1/admin/rconn
  rconn status -json :6060 | jq 'select(.fallback)'`,
		Flags: []cli.Flag{
			transportsFlag("transports", "reach the program by this `list`", &transports),
			&cli.DurationFlag{
				Name: "timeout", Usage: "give up on the whole answer after this `time`",
				Value: 30 * time.Second, Validator: atLeast(time.Millisecond),
			},
		},
		Action: func(ctx context.Context, cmd *cli.Command) error { return runStatus(ctx, cmd, transports) },
	}
}

func runStatus(ctx context.Context, cmd *cli.Command, transports transportList) error {
	args, err := arguments(cmd, "URL")
	if err != nil {
		return err
	}
	page, err := statusURL(args[0])
	if err != nil {
		return err
	}
	config, err := transports.config()
	if err != nil {
		return err
	}
	client := &http.Client{Transport: (&rconn.Dialer{Config: config}).HTTPTransport(), CheckRedirect: stayOnHost}
	defer client.CloseIdleConnections()
	bounded, cancel := context.WithTimeout(ctx, cmd.Duration("timeout"))
	defer cancel()
	rows, err := fetchRows(bounded, client, page)
	switch {
	case ctx.Err() != nil:
		return errInterrupted
	case err != nil && bounded.Err() != nil:
		return fmt.Errorf("%s: no whole answer within %v", page.Redacted(), cmd.Duration("timeout"))
	case err != nil:
		return fmt.Errorf("%s: %w", page.Redacted(), err)
	case !cmd.Bool(jsonFlag):
		return conntable.WriteText(cmd.Root().Writer, rows) // which escapes as a printer does
	}
	return printRowsInJSON(cmd.Root().Writer, rows)
}

// statusURL fills in what people leave out.
func statusURL(typed string) (*url.URL, error) {
	text := strings.Trim(typed, "\"' \t\r\n")
	if _, err := strconv.ParseUint(text, 10, 64); err == nil {
		text = ":" + text
	}
	if !strings.Contains(text, "://") {
		text = "http://" + text
	}
	page, err := url.Parse(text)
	if err != nil || page.Host == "" || page.Scheme != "http" && page.Scheme != "https" {
		if strings.Contains(typed, "@") {
			typed = "..." + typed[strings.LastIndex(typed, "@"):] // a password may come before that
		}
		return nil, usagef("URL %q: want PORT, HOST:PORT, [IPV6]:PORT, or a URL with http or https", typed)
	}
	if page.Hostname() == "" {
		page.Host = "localhost" + page.Host
	}
	if err := checkDialAddress(net.JoinHostPort(page.Hostname(), cmp.Or(page.Port(), page.Scheme))); err != nil {
		return nil, err
	}
	if path := strings.TrimRight(page.Path, "/"); path == "" || path == conntable.Path {
		page.Path = conntable.Path
	}
	query := page.Query()
	query.Set("format", "json")
	page.RawQuery = query.Encode()
	return page, nil
}

// stayOnHost keeps a server from having the command ask another.
func stayOnHost(next *http.Request, before []*http.Request) error {
	const maxRedirects = 3
	if first := before[0].URL; next.URL.Host != first.Host || next.URL.Scheme != first.Scheme || len(before) > maxRedirects {
		return fmt.Errorf("redirected to %s, which is not followed", next.URL.Redacted())
	}
	return nil
}

func fetchRows(ctx context.Context, client *http.Client, page *url.URL) ([]conntable.Row, error) {
	const hint = "does the program serve rconndebug.Handler there?"
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, page.String(), nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Accept", "application/json") // a redirect may drop the query
	response, err := client.Do(request)
	if err != nil {
		return nil, errors.Unwrap(err) // without the URL
	}
	defer response.Body.Close()
	if code := response.StatusCode; code == http.StatusNotFound {
		return nil, errors.New("not found; " + hint)
	} else if code != http.StatusOK {
		return nil, fmt.Errorf("the answer is %d %s", code, http.StatusText(code))
	}
	rows, err := conntable.ReadJSON(response.Body)
	if errors.Is(err, conntable.ErrNoList) {
		err = fmt.Errorf("%w; %s", err, hint)
	}
	return rows, err
}

func printRowsInJSON(out io.Writer, rows []conntable.Row) error {
	type event struct {
		Event string `json:"event"`
		conntable.Row
	}
	for _, row := range rows {
		object, err := json.Marshal(event{"connection", row})
		if err != nil {
			return err
		}
		if _, err := fmt.Fprintln(out, printable.JSON(object)); err != nil {
			return err
		}
	}
	return nil
}
