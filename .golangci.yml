version: "2"
linters:
  default: standard
  enable: [errorlint, gocritic, lll, misspell, revive, unconvert, unparam, usestdlibvars]
  settings:
    lll: {line-length: 120, tab-width: 4}
  exclusions:
    presets: [std-error-handling]
    rules:
      # The interfaces that these methods implement say it all.
      - {path: internal/model/finding/, linters: [revive], text: 'exported method \w+\.(Class|Suspects) should have comment'}
formatters:
  enable: [gofmt, goimports]
