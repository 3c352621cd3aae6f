package main

import (
	"bytes"
	"fmt"
	"image"
	"image/png"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/format/demo"
	"github.com/ebb/ebb/internal/testing/ebbtest"
)

func TestAPictureIsClassifiedAndRubbishRefused(t *testing.T) {
	rt, _ := ebbtest.Open(t, 8*ebb.MiB)
	c := ebbtest.Must(newClassifier(rt, ebbtest.Must(rt.LoadFS(t.Context(), demo.Files, demo.File))))
	side, ring := c.shape[2], new(bytes.Buffer)
	ebbtest.Check(t, png.Encode(ring, &image.Gray{Pix: demo.Picture(side), Stride: side, Rect: image.Rect(0, 0, side, side)}))
	for body, want := range map[string]string{ring.String(): fmt.Sprintf(`200 {"class":%d,`, slices.Index(demo.Classes, "ring")), "rubbish": "400 it is no PNG"} {
		reply := httptest.NewRecorder()
		c.ServeHTTP(reply, httptest.NewRequest(http.MethodPost, "/classify", strings.NewReader(body)))
		if got := fmt.Sprint(reply.Code, " ", reply.Body); !strings.HasPrefix(got, want) {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
