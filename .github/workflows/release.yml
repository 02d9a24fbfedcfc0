name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  test:
    uses: ./.github/workflows/test.yml

  # The dependencies' build scripts run here, so this job may publish nothing.
  build:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    # A newer Debian would link the package to a newer glibc.
    container: rust:1.95-bookworm
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          # The package's maintainer is the author of the first commit.
          fetch-depth: 0
          persist-credentials: false
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: cargo xtask release "$GITHUB_REF_NAME"
      - uses: actions/upload-artifact@b7c566a772e6b6bfb58ed0dc250532a479d7789f # v6.0.0
        with:
          name: release
          path: target/package
          if-no-files-found: error

  install:
    needs: build
    runs-on: ubuntu-24.04
    container: ubuntu:22.04
    steps:
      - uses: actions/download-artifact@37930b1c2abaa49bbe596cd826c3c89aef350131 # v7.0.0
        with:
          name: release
      - run: dpkg --install cgflex_*.deb
      - run: test "$(cgflex --version)" = "cgflex ${GITHUB_REF_NAME#v}"

  publish:
    needs: [test, install]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
      id-token: write
      attestations: write
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/download-artifact@37930b1c2abaa49bbe596cd826c3c89aef350131 # v7.0.0
        with:
          name: release
      - run: sha256sum --check SHA256SUMS
      - uses: actions/attest-build-provenance@977bb373ede98d70efdf65b84cb5f73e068dcc2a # v3
        with:
          subject-checksums: SHA256SUMS
      - name: Push the image
        run: |
          version=${GITHUB_REF_NAME#v}
          skopeo login --username "$GITHUB_ACTOR" --password-stdin ghcr.io <<<"$GH_TOKEN"
          skopeo copy --all --digestfile "$RUNNER_TEMP/digest" \
            "oci-archive:cgflex-$version-image.tar" "docker://ghcr.io/${GITHUB_REPOSITORY,,}:$version"
      - name: Publish the files
        run: |
          image="ghcr.io/${GITHUB_REPOSITORY,,}@$(cat "$RUNNER_TEMP/digest")"
          changelog="$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/blob/$GITHUB_REF_NAME/CHANGELOG.md"
          gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --verify-tag \
            --notes "The image is \`$image\`. Read the [changelog]($changelog) before you upgrade." ./*
