package main

import (
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/ast"
	"github.com/yuin/goldmark/extension"
	"github.com/yuin/goldmark/text"
)

// page is what the tests check of a Markdown file.
type page struct {
	links, anchors, yaml []string
	// code has each line of shell, and each span of inline code.
	code []string
}

// readPages returns the manual by path, and moves the test to the repository's root.
func readPages(t *testing.T) map[string]page {
	t.Chdir(repository)
	pages := map[string]page{}
	for _, path := range append(must(filepath.Glob("*.md"))(t), must(filepath.Glob("docs/*.md"))(t)...) {
		pages[path] = parse(must(os.ReadFile(path))(t))
	}
	if readme := pages["README.md"]; min(len(readme.links), len(readme.anchors), len(readme.yaml), len(readme.code)) == 0 {
		t.Fatalf("the README reads as %+v", readme)
	}
	return pages
}

func parse(source []byte) (p page) {
	document := goldmark.New(goldmark.WithExtensions(extension.Table)).Parser().Parse(text.NewReader(source))
	_ = ast.Walk(document, func(node ast.Node, entering bool) (ast.WalkStatus, error) { // the visitor never fails
		if !entering {
			return ast.WalkContinue, nil
		}
		switch node := node.(type) {
		case *ast.Link:
			p.links = append(p.links, string(node.Destination))
		case *ast.Image:
			p.links = append(p.links, string(node.Destination))
		case *ast.Heading:
			first := anchor(textOf(node, source))
			name := first
			for repeat := 1; slices.Contains(p.anchors, name); repeat++ {
				name = fmt.Sprint(first, "-", repeat)
			}
			p.anchors = append(p.anchors, name)
		case *ast.CodeSpan:
			p.code = append(p.code, textOf(node, source))
		case *ast.FencedCodeBlock:
			switch content := string(node.Lines().Value(source)); string(node.Language(source)) {
			case "yaml":
				p.yaml = append(p.yaml, content)
			case "sh":
				p.code = append(p.code, strings.Split(content, "\n")...)
			}
		}
		return ast.WalkContinue, nil
	})
	return p
}

func textOf(node ast.Node, source []byte) (all string) {
	if leaf, is := node.(*ast.Text); is {
		return string(leaf.Value(source))
	}
	for child := node.FirstChild(); child != nil; child = child.NextSibling() {
		all += textOf(child, source)
	}
	return all
}

func TestEveryRelativeLinkResolves(t *testing.T) {
	pages := readPages(t)
	for path, p := range pages {
		for _, link := range p.links {
			address, to := must(url.Parse(link))(t), path
			if address.IsAbs() {
				continue
			}
			if address.Path != "" {
				to = filepath.Join(filepath.Dir(path), address.Path)
			}
			if _, err := os.Stat(to); err != nil {
				t.Errorf("%s links to %s: %v", path, link, err)
			} else if address.Fragment != "" && !slices.Contains(pages[to].anchors, address.Fragment) {
				t.Errorf("%s links to %s, and there is no such heading", path, link)
			}
		}
	}
}

func TestTheREADMELinksToEveryPage(t *testing.T) {
	pages := readPages(t)
	for path := range pages {
		if filepath.Dir(path) == "docs" && !slices.Contains(pages["README.md"].links, filepath.ToSlash(path)) {
			t.Errorf("the README has no link to %s", path)
		}
	}
}
