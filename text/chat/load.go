package chat

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/ebb/ebb/internal/format/gguf"
	"github.com/ebb/ebb/text/internal/jinja"
)

// ErrNoTemplate is wrapped by the error for a model that has no chat template, as base models do not.
var ErrNoTemplate = errors.New("the model has no chat template")

// The names of a model's templates. The second, if there is one, is for conversations with tools.
const defaultName, toolsName = "default", "tool_use"

const maxFileBytes = 4 << 20

// tokenRoles has GGUF's name for each special token that is a template's variable.
var tokenRoles = map[string]string{
	"bos_token": "bos", "eos_token": "eos", "unk_token": "unknown", "sep_token": "seperator", //nolint:misspell // GGUF's spelling
	"pad_token": "padding", "cls_token": "cls", "mask_token": "mask",
}

// A Template is a model's chat template. It is safe for concurrent use.
type Template struct {
	plain, withTools *variant
	tokens           map[string]string
}

// A variant is one of a model's named templates.
type variant struct {
	*jinja.Template
	source string
}

// New compiles a template in Jinja. Tokens has its variables for special tokens, such as "bos_token".
func New(source string, tokens map[string]string) (*Template, error) {
	return compile(map[string]string{defaultName: source}, tokens)
}

// Reads reports whether the template mentions a variable. A switch that it does not mention has no effect.
func (t *Template) Reads(name string) bool { return t.plain.Reads(name) || t.withTools.Reads(name) }

// Load reads the template of a Hugging Face folder or of a GGUF file.
func Load(path string) (*Template, error) {
	read := readFolder
	if gguf.Is(path) {
		read = readGGUF
	}
	sources, tokens := map[string]string{}, map[string]string{}
	if err := read(path, sources, tokens); err != nil {
		return nil, err
	}
	return compile(sources, tokens)
}

func compile(sources, tokens map[string]string) (*Template, error) {
	if sources[defaultName] == "" {
		return nil, ErrNoTemplate
	}
	variants := map[string]*variant{}
	for _, name := range []string{defaultName, toolsName} {
		if sources[name] == "" {
			continue
		}
		parsed, err := jinja.Parse(sources[name])
		if err != nil {
			return nil, templateError(err)
		}
		variants[name] = &variant{parsed, sources[name]}
	}
	return &Template{variants[defaultName], cmp.Or(variants[toolsName], variants[defaultName]), tokens}, nil
}

func templateError(err error) error { return fmt.Errorf("the chat template: %w", err) }

// readOptional returns "" for a file that does not exist.
func readOptional(path string) (string, error) {
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	} else if err != nil {
		return "", err
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	if len(content) > maxFileBytes {
		return "", fmt.Errorf("%s is larger than the limit of %d bytes", path, maxFileBytes)
	}
	return strings.TrimPrefix(string(content), "\ufeff"), err
}

// readFolder lets each file override those before it, in the order of transformers.
func readFolder(folder string, sources, tokens map[string]string) error {
	if _, err := os.ReadDir(folder); err != nil {
		return err
	}
	for _, name := range []string{"chat_template.json", "special_tokens_map.json", "tokenizer_config.json"} {
		path := filepath.Join(folder, name)
		content, err := readOptional(path)
		if err != nil {
			return err
		}
		if err := readSettings(cmp.Or(content, "{}"), sources, tokens); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
	}
	for name, file := range map[string]string{defaultName: "chat_template.jinja", toolsName: "additional_chat_templates/tool_use.jinja"} {
		source, err := readOptional(filepath.Join(folder, file))
		if err != nil {
			return err
		}
		sources[name] = cmp.Or(source, sources[name])
	}
	return nil
}

func readSettings(content string, sources, tokens map[string]string) error {
	var settings map[string]json.RawMessage
	if err := json.Unmarshal([]byte(content), &settings); err != nil {
		return err
	}
	for key, value := range settings {
		var text string
		var token struct{ Content string }
		var named []struct{ Name, Template string }
		switch {
		case strings.HasSuffix(key, "_token") && (json.Unmarshal(value, &text) == nil || json.Unmarshal(value, &token) == nil):
			tokens[key] = cmp.Or(text, token.Content, tokens[key])
		case key != "chat_template":
		case json.Unmarshal(value, &text) == nil:
			sources[defaultName] = cmp.Or(text, sources[defaultName])
		case json.Unmarshal(value, &named) == nil:
			for _, n := range named {
				sources[n.Name] = n.Template
			}
		default:
			return errors.New("its chat_template is neither a string nor a list of named templates")
		}
	}
	return nil
}

func readGGUF(path string, sources, tokens map[string]string) error {
	file, err := gguf.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	for name, key := range map[string]string{defaultName: "tokenizer.chat_template", toolsName: "tokenizer.chat_template." + toolsName} {
		sources[name], err = file.String(key)
		if err != nil && !errors.Is(err, gguf.ErrMissing) {
			return err
		}
	}
	variables := map[int][]string{}
	for variable, role := range tokenRoles {
		if id, err := file.Int("tokenizer.ggml." + role + "_token_id"); err == nil {
			variables[id] = append(variables[id], variable)
		}
	}
	if sources[defaultName] == "" || len(variables) == 0 {
		return nil
	}
	return file.EachString("tokenizer.ggml.tokens", func(id int, text []byte) error {
		for _, variable := range variables[id] {
			tokens[variable] = string(text)
		}
		return nil
	})
}
