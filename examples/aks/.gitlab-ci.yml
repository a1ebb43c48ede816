# Made by `stagectl ci gitlab` from stages.toml. Change that file, and generate this one again.
#
# A workspace needs a remote backend, or its state is lost with the job. An empty
# `backend "http" {}` is enough for GitLab's managed state.

.stagectl:
  # Build this from stagectl's Dockerfile, and pin it with `image` under [ci].
  image: $CI_REGISTRY_IMAGE/stagectl
  variables:
    TF_PLUGIN_CACHE_DIR: $CI_PROJECT_DIR/.stagectl-cache/providers
    STAGECTL_CACHE_DIR: $CI_PROJECT_DIR/.stagectl-cache/schemas
  cache:
    # GitLab gives a Maintainer's merge request the protected branches' cache, unless the key differs.
    key:
      prefix: stagectl-$CI_COMMIT_REF_PROTECTED
      files: [".terraform.lock.hcl"]
    paths: [.stagectl-cache]
    policy: pull
  artifacts:
    when: always
    access: developer
    expire_in: 30 days

.stagectl-plan:
  extends: .stagectl
  stage: test
  interruptible: true
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
      # Closing a merge request stops the environments that it was the first to name.
      variables:
        STAGECTL_PLAN_PREFIX: plan/
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH && $CI_PIPELINE_SOURCE != "schedule"
  cache:
    policy: pull-push
  artifacts:
    paths:
      - stagectl-approval.json
      - stagectl-plan.md
      - stagectl-comment/
    reports:
      terraform: stagectl-plan.json

.stagectl-apply:
  extends: .stagectl
  stage: deploy
  interruptible: false
  # stagectl stops Terraform in good order ten minutes before this.
  timeout: 3h
  rules:
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH && $CI_PIPELINE_SOURCE != "schedule"
  artifacts:
    # A rescued state and the backups hold secrets. `maintainer` needs GitLab 18.4 or later; on an
    # older one, decide with `state_artifacts_access` under [ci].
    access: maintainer
    paths:
      - stagectl-run.json
      - stagectl-run.md
      - "**/errored.tfstate"
      - "**/.terraform/stagectl/backups/*"

# The jobs of environment default.
"plan:default":
  extends: .stagectl-plan
  environment:
    name: "${STAGECTL_PLAN_PREFIX}default"
    action: prepare
  script:
    - mkdir -p "$TF_PLUGIN_CACHE_DIR"
    - >-
      stagectl plan --lock=false
      --save-approval "$CI_PROJECT_DIR/stagectl-approval.json"
      --comment "$CI_PROJECT_DIR/stagectl-comment/default.json"
      --report "$CI_PROJECT_DIR/stagectl-plan.json" --markdown "$CI_PROJECT_DIR/stagectl-plan.md" 2>&1

"deploy:default":
  extends: .stagectl-apply
  needs:
    - "plan:default"
  when: on_success
  allow_failure: false
  resource_group: "stagectl-default"
  environment:
    name: "default"
    on_stop: "stop:default"
  script:
    - mkdir -p "$TF_PLUGIN_CACHE_DIR"
    - >-
      stagectl up --approval "$CI_PROJECT_DIR/stagectl-approval.json"
      --report "$CI_PROJECT_DIR/stagectl-run.json" --markdown "$CI_PROJECT_DIR/stagectl-run.md"
      --dotenv "$CI_PROJECT_DIR/stagectl.env" 2>&1
  artifacts:
    reports:
      dotenv: stagectl.env

"stop:default":
  extends: .stagectl-apply
  # "Run all manual" on the deployments' stage must not start it.
  stage: .post
  needs: []
  when: manual
  allow_failure: true
  manual_confirmation: "Destroy everything in default?"
  resource_group: "stagectl-default"
  environment:
    name: "default"
    action: stop
  script:
    - mkdir -p "$TF_PLUGIN_CACHE_DIR"
    - >-
      stagectl down --auto-approve
      --report "$CI_PROJECT_DIR/stagectl-run.json" --markdown "$CI_PROJECT_DIR/stagectl-run.md" 2>&1

"drift:default":
  extends: .stagectl
  stage: test
  needs: []
  rules:
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH && $CI_PIPELINE_SOURCE == "schedule"
  # A deployment that is under way would look like drift.
  resource_group: "stagectl-default"
  environment:
    name: "default"
    action: verify
  script:
    - mkdir -p "$TF_PLUGIN_CACHE_DIR"
    - >-
      stagectl drift
      --report "$CI_PROJECT_DIR/stagectl-drift.json" --markdown "$CI_PROJECT_DIR/stagectl-drift.md" 2>&1
  artifacts:
    paths: [stagectl-drift.json, stagectl-drift.md]

# It fails if this file is out of date. `check = false` under [ci] leaves it out.
"check-pipeline":
  extends: .stagectl
  stage: test
  needs: []
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  interruptible: true
  cache: []
  before_script: []
  script:
    - >-
      command -v stagectl > /dev/null || {
      echo 'stagectl is not installed in this job, which runs neither setup nor before_script, so the pipeline is not checked.';
      exit 0; }
    - >-
      stagectl ci gitlab -C . --check

# It needs GITLAB_TOKEN, and without it only prints a note.
"comment":
  extends: .stagectl
  stage: test
  needs:
    - { job: "plan:default", optional: true }
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
      when: always
  allow_failure: true
  interruptible: true
  resource_group: stagectl-comment/$CI_MERGE_REQUEST_IID
  cache: []
  before_script: []
  script:
    - >-
      stagectl ci comment
      "$CI_PROJECT_DIR/stagectl-comment/default.json"
