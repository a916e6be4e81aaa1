package format

import (
	"regexp"
	"slices"
	"strings"
)

// The names of ops and fields are judged word by word, so that neither their style
// nor what stands beside a word hides it.

func isLower(c byte) bool { return 'a' <= c && c <= 'z' }
func isUpper(c byte) bool { return 'A' <= c && c <= 'Z' }

// insideWord reports whether s[i] goes on with a word that starts before it.
func insideWord(s string, i int) bool {
	switch {
	case i == 0 || !isLower(s[i-1]) && !isUpper(s[i-1]):
		return false
	case isUpper(s[i]): // in "MPISend" the last capital starts a word
		return isUpper(s[i-1]) && (i+1 == len(s) || !isLower(s[i+1]))
	}
	return isLower(s[i])
}

// A wordList is the words of a name, in lower case.
type wordList []string

// wordsOf splits a name in any style: "MPISendV2" has the words mpi, send and v.
func wordsOf(s string) (words wordList) {
	for start := 0; start < len(s); {
		end := start + 1
		if isLower(s[start]) || isUpper(s[start]) {
			for end < len(s) && insideWord(s, end) {
				end++
			}
			words = append(words, strings.ToLower(s[start:end]))
		}
		start = end
	}
	return words
}

// A vocabulary is a set of words.
type vocabulary map[string]bool

func vocabularyOf(words string) vocabulary {
	v := vocabulary{}
	for word := range strings.FieldsSeq(words) {
		v[word] = true
	}
	return v
}

func (words wordList) has(v vocabulary) bool {
	return slices.ContainsFunc(words, func(word string) bool { return v[word] })
}

func (words wordList) without(v vocabulary) wordList {
	return slices.DeleteFunc(slices.Clone(words), func(word string) bool { return v[word] })
}

// matchesWords is pattern.MatchString, but passes over a match that is made of the end
// of one word and the start of the next, as "allReduce" is in "SmallReduce".
func matchesWords(pattern *regexp.Regexp, s string) bool {
	for _, match := range pattern.FindAllStringIndex(s, -1) {
		if !insideWord(s, match[0]) || len(wordsOf(s[match[0]:match[1]])) == 1 {
			return true
		}
	}
	return false
}

// letters returns the letters of s, in lower case.
func letters(s string) string { return strings.Join(wordsOf(s), "") }
