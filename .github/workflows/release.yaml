# A tag such as v0.2.0 publishes the images, the chart and the CLI. docs/development.md has the settings.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  settings:
    runs-on: ubuntu-24.04
    outputs:
      registry: ${{ steps.read.outputs.registry }}
      version: ${{ steps.read.outputs.version }}
    steps:
      - uses: actions/checkout@v4
      - id: read
        env:
          REGISTRY: ${{ vars.REGISTRY || format('ghcr.io/{0}', github.repository_owner) }}
        run: |
          version=${GITHUB_REF_NAME#v}
          grep -qxF "version = \"$version\"" Cargo.toml || { echo "Cargo.toml is not at $version"; exit 1; }
          for field in version appVersion; do
            grep -qxF "$field: $version" charts/topics/Chart.yaml || { echo "the chart's $field is not $version"; exit 1; }
          done
          printf '%s\n' "registry=${REGISTRY,,}" "version=$version" >>"$GITHUB_OUTPUT"

  build:
    needs: settings
    strategy:
      matrix:
        # The oldest runners, since kubectl-topics needs a glibc as new as the one that it was built with.
        include:
          - {arch: amd64, runner: ubuntu-22.04}
          - {arch: arm64, runner: ubuntu-22.04-arm}
    runs-on: ${{ matrix.runner }}
    permissions:
      contents: read
      packages: write
    env:
      ARCH: ${{ matrix.arch }}
      REGISTRY: ${{ needs.settings.outputs.registry }}
      VERSION: ${{ needs.settings.outputs.version }}
    steps:
      - uses: actions/checkout@v4
      - name: Build
        run: |
          rustup toolchain install --profile minimal 1.95 && rustup default 1.95
          scripts/build --with-cli
          tar -czf "kubectl-topics-$VERSION-linux-$ARCH.tar.gz" -C target/static kubectl-topics
      - name: Push the images
        env:
          USERNAME: ${{ secrets.REGISTRY_USERNAME || github.actor }}
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD || !vars.REGISTRY && github.token || '' }}
        run: |
          docker login "${REGISTRY%%/*}" --username "$USERNAME" --password-stdin <<<"$PASSWORD"
          for part in engine operator sidecar; do
            image=$REGISTRY/topics-$part:$VERSION-$ARCH
            docker build --target "$part" --build-context binaries=target/static --tag "$image" .
            docker run --rm "$image" --version
            docker push "$image"
          done
      - uses: actions/upload-artifact@v4
        with:
          name: cli-${{ matrix.arch }}
          path: kubectl-topics-*.tar.gz

  publish:
    needs: [settings, build]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      REGISTRY: ${{ needs.settings.outputs.registry }}
      VERSION: ${{ needs.settings.outputs.version }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with: {path: dist, merge-multiple: true}
      - name: Join the images, and push the chart
        env:
          USERNAME: ${{ secrets.REGISTRY_USERNAME || github.actor }}
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD || !vars.REGISTRY && github.token || '' }}
        run: |
          docker login "${REGISTRY%%/*}" --username "$USERNAME" --password-stdin <<<"$PASSWORD"
          helm registry login "${REGISTRY%%/*}" --username "$USERNAME" --password-stdin <<<"$PASSWORD"
          for part in engine operator sidecar; do
            image=$REGISTRY/topics-$part:$VERSION
            docker buildx imagetools create --tag "$image" "$image-amd64" "$image-arm64"
          done
          sed -i "s|^  registry: localhost$|  registry: $REGISTRY|" charts/topics/values.yaml
          helm package charts/topics --destination dist
          helm push "dist/topics-$VERSION.tgz" "oci://$REGISTRY/charts"
      - name: Make the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          cp crds/*.yaml dist
          (cd dist && sha256sum -- *) >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes dist/* SHA256SUMS
