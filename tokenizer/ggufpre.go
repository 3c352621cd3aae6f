package tokenizer

// A namedPreTokenizer is what a name in GGUF's tokenizer.ggml.pre stands for. The file has only the name.
type namedPreTokenizer struct {
	patterns   []string // each divides the parts that the one before has made
	gpt2Words  bool     // GPT-2's pattern comes last
	composes   bool     // the text is first put in Unicode's NFC
	wholeWords bool     // see Model.IgnoreMerges
	addsBOS    bool     // unless the file says otherwise
}

// These are parts of the patterns in the families' tokenizer.json.
const (
	contractions    = `(?i:'s|'t|'re|'ve|'m|'ll|'d)`
	beforeWord      = `[^\r\n\p{L}\p{N}]?`
	otherSigns      = ` ?[^\s\p{L}\p{N}]+`
	whiteSpace      = `|\s*[\r\n]+|\s+(?!\S)|\s+`
	upperLetter     = `[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]`
	lowerLetter     = `[\p{Ll}\p{Lm}\p{Lo}\p{M}]`
	lowercaseWord   = beforeWord + upperLetter + `*` + lowerLetter + `+`
	capitalizedWord = beforeWord + upperLetter + `+` + lowerLetter + `*`
	gpt2Pattern     = `'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+|` + otherSigns + `|\s+(?!\S)`

	llama3Pattern = contractions + `|` + beforeWord + `\p{L}+|\p{N}{1,3}|` + otherSigns + `[\r\n]*` + whiteSpace
	qwen2Pattern  = contractions + `|` + beforeWord + `\p{L}+|\p{N}|` + otherSigns + `[\r\n]*` + whiteSpace
	tekkenPattern = lowercaseWord + `|` + capitalizedWord + `|\p{N}|` + otherSigns + `[\r\n/]*` + whiteSpace
	gpt4oPattern  = lowercaseWord + contractions + `?|` + capitalizedWord + contractions + `?|\p{N}{1,3}|` + otherSigns + `[\r\n/]*` + whiteSpace
)

var preTokenizerOfArchitecture = map[string]string{"gpt2": "gpt-2", "qwen2": "qwen2", "qwen3": "qwen2"}

func ggufPreTokenizer(name string) (pre namedPreTokenizer, known bool) {
	switch name {
	case "gpt-2", "phi-2", "gigachat":
		return namedPreTokenizer{gpt2Words: true}, true
	case "olmo", "mpt":
		return namedPreTokenizer{gpt2Words: true, composes: true}, true
	case "smollm", "starcoder", "refact", "command-r", "codeshell", "exaone", "minerva-7b":
		return namedPreTokenizer{patterns: []string{`\p{N}`}, gpt2Words: true}, true
	case "llama-bpe", "llama3", "llama-v3":
		return namedPreTokenizer{patterns: []string{llama3Pattern}, wholeWords: true, addsBOS: true}, true
	case "dbrx", "smaug-bpe":
		return namedPreTokenizer{patterns: []string{llama3Pattern}}, true
	case "qwen2", "deepseek-r1-qwen":
		return namedPreTokenizer{patterns: []string{qwen2Pattern}, composes: true}, true
	case "stablelm2":
		return namedPreTokenizer{patterns: []string{qwen2Pattern}}, true
	case "tekken":
		return namedPreTokenizer{patterns: []string{tekkenPattern}, wholeWords: true, addsBOS: true}, true
	case "gpt-4o", "llama4":
		return namedPreTokenizer{patterns: []string{gpt4oPattern}}, true
	case "default": // llama.cpp's own, which is no model's
		return namedPreTokenizer{patterns: []string{`[\p{P}$+<=>^~|]+`, gpt2Pattern, `\p{N}+`, `[0-9]{3}`}}, true
	}
	return pre, false
}

func (p namedPreTokenizer) step() Step {
	var steps []Step
	for _, pattern := range p.patterns {
		steps = append(steps, Step{"type": "Split", "pattern": Step{"Regex": pattern}})
	}
	return Step{"type": "Sequence", "pretokenizers": append(steps, Step{"type": "ByteLevel", "add_prefix_space": false, "use_regex": p.gpt2Words})}
}
