// Command cloudcheck tries drover on a real AWS account. It creates a cluster, rolls and upgrades it under traffic,
// destroys it, looks for what is left, and prints a report to paste into a bug. `make cloud-check` runs it.
package main

import (
	"bufio"
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"net/netip"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"
)

// settings are the flags.
type settings struct {
	drover, image, region string
	allow                 netip.Prefix
	from, to              string
	drain                 time.Duration
	cloudController, yes  bool
}

func parseFlags() (s settings, err error) {
	flag.StringVar(&s.drover, "drover", "bin/drover", "the `program` to try")
	flag.StringVar(&s.image, "image", "bin/web.tar", "the example app's image `archive`")
	flag.StringVar(&s.region, "region", os.Getenv("AWS_REGION"), "the AWS `region`")
	flag.TextVar(&s.allow, "allow", netip.Prefix{}, "this machine's public address, as a `range` such as 203.0.113.7/32")
	flag.StringVar(&s.from, "from", "1.33", "the Kubernetes `version` to create")
	flag.StringVar(&s.to, "to", "1.34", "the Kubernetes `version` to upgrade to")
	flag.DurationVar(&s.drain, "drain", 3*time.Minute, "how long the load balancers keep a machine's connections")
	flag.BoolVar(&s.cloudController, "cloud-controller", true, "run cloud-provider-aws")
	flag.BoolVar(&s.yes, "yes", false, "do not ask")
	flag.Parse()
	if s.region == "" || !s.allow.IsValid() {
		return s, errors.New("-region and -allow are required, as in: make cloud-check ARGS='-region eu-west-1 -allow 203.0.113.7/32'")
	}
	return s, nil
}

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "cloud-check:", err)
		os.Exit(1)
	}
}

func run() error {
	s, err := parseFlags()
	if err != nil {
		return err
	}
	// A name of its own keeps it away from every cluster that the account has.
	t, err := newTrial(s, "check-"+strings.ToLower(rand.Text()[:6]))
	if err != nil {
		return err
	}
	cost, err := t.estimate(context.Background())
	if err == nil {
		fmt.Fprintf(os.Stderr, "\nThis creates the cluster above in %s, and destroys it after about an hour and a half.\n%s\n", s.region, cost)
		err = confirm(s.yes)
	}
	if err != nil {
		return errors.Join(err, os.RemoveAll(t.dir))
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	t.run(ctx)
	t.writeReport(os.Stdout)
	if !t.passed() {
		return fmt.Errorf("the check failed; its file and logs are in %s", t.dir)
	}
	return os.RemoveAll(t.dir)
}

func confirm(yes bool) error {
	if yes {
		return nil
	}
	fmt.Fprint(os.Stderr, "Type yes to go on: ")
	answer, _ := bufio.NewReader(os.Stdin).ReadString('\n') // no answer is a no
	if strings.TrimSpace(answer) != "yes" {
		return errors.New("nothing was created")
	}
	return nil
}
