# Checks and tests the judges on each pull request, and deploys them on merge.
#
# Under Settings > Secrets and variables > Actions, set:
#   the variable  MONITOR_INSTALL_FROM  your copy of monitor: git+https://HOST/PATH@TAG, or a wheel's URL
#   the secrets   OPENAI_API_KEY and LANGSMITH_API_KEY
#   the variables OPENAI_BASE_URL and LANGSMITH_ENDPOINT, if you don't use the default hosts
name: Judges

on:
  pull_request:
  push:
  workflow_dispatch:

permissions:
  contents: read

# One deploy at a time.
concurrency: judges-${{ github.ref }}

defaults:
  run:
    working-directory: %WORKING_DIRECTORY%

jobs:
  judges:
    if: github.event_name == 'pull_request' || github.ref == format('refs/heads/{0}', github.event.repository.default_branch)
    runs-on: ubuntu-latest
    timeout-minutes: 30
    env:
      # GitHub gives no secrets to a fork or to Dependabot, so those are only checked.
      HAS_SECRETS: ${{ !github.event.pull_request.head.repo.fork && github.actor != 'dependabot[bot]' }}
    steps:
      - uses: actions/checkout@v6
        with:
          # A pull request is checked out as a merge, whose first parent is the base branch.
          fetch-depth: 2
          persist-credentials: false
      - uses: astral-sh/setup-uv@v7

      # Always from a URL: the package named `monitor` in an index is not this project.
      - name: Install monitor
        env:
          SOURCE: ${{ vars.MONITOR_INSTALL_FROM }}
        run: uv tool install "monitor @ ${SOURCE:?Set the repository variable MONITOR_INSTALL_FROM}"

      - name: Check
        run: monitor judges check

      - name: Cache verdicts
        uses: actions/cache@v5
        with:
          path: %CACHE_DIRECTORY%
          key: verdicts-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: verdicts-

      - name: Test
        if: env.HAS_SECRETS == 'true'
        env:
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
          OPENAI_BASE_URL: ${{ vars.OPENAI_BASE_URL || 'https://api.openai.com/v1' }}
        run: |
          if [ "$GITHUB_EVENT_NAME" = pull_request ]; then
            monitor judges test --against HEAD^
          else
            monitor judges test
          fi

      - name: Show what merging would deploy
        if: env.HAS_SECRETS == 'true' && github.event_name == 'pull_request'
        env:
          LANGSMITH_API_KEY: ${{ secrets.LANGSMITH_API_KEY }}
          LANGSMITH_ENDPOINT: ${{ vars.LANGSMITH_ENDPOINT }}
        # Exit code 1 means drift, which is expected in a pull request.
        run: monitor judges deploy --dry-run || [ "$?" -eq 1 ]

      - name: Deploy
        if: env.HAS_SECRETS == 'true' && github.event_name != 'pull_request'
        env:
          LANGSMITH_API_KEY: ${{ secrets.LANGSMITH_API_KEY }}
          LANGSMITH_ENDPOINT: ${{ vars.LANGSMITH_ENDPOINT }}
        run: monitor judges deploy
