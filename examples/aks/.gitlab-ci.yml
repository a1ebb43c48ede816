# Made by `stagectl ci gitlab`: plans on merge requests, deploys from the default branch.
#
# The workspace needs a remote backend, or its state is lost with the job. An empty
# `backend "http" {}` is enough for GitLab's managed state.
#
# Jobs get stagectl and Terraform from the image below. Build it from stagectl's Dockerfile and
# push it to this project's container registry:
#   docker build --tag REGISTRY/GROUP/PROJECT/stagectl . && docker push REGISTRY/GROUP/PROJECT/stagectl
# On a runner with the shell executor, put both programs on its PATH.

.stagectl:
  image: $CI_REGISTRY_IMAGE/stagectl
  artifacts:
    when: always
    # A rescued state holds secrets. Developers can read the state itself too.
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
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  artifacts:
    paths:
      - stagectl-approval.json
      - stagectl-plan.md
    reports:
      terraform: stagectl-plan.json

.stagectl-apply:
  extends: .stagectl
  stage: deploy
  interruptible: false
  # stagectl stops Terraform in good order ten minutes before this.
  timeout: 3h
  rules:
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  artifacts:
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
    - >-
      stagectl plan --lock=false
      --save-approval "$CI_PROJECT_DIR/stagectl-approval.json"
      --report "$CI_PROJECT_DIR/stagectl-plan.json" --markdown "$CI_PROJECT_DIR/stagectl-plan.md" 2>&1

"deploy:default":
  extends: .stagectl-apply
  needs: ["plan:default"]
  when: on_success
  allow_failure: false
  resource_group: "stagectl-default"
  environment:
    name: "default"
    on_stop: "stop:default"
  script:
    - >-
      stagectl up --approval "$CI_PROJECT_DIR/stagectl-approval.json"
      --report "$CI_PROJECT_DIR/stagectl-run.json" --markdown "$CI_PROJECT_DIR/stagectl-run.md"
      --dotenv "$CI_PROJECT_DIR/stagectl.env" 2>&1
  artifacts:
    reports:
      dotenv: stagectl.env

"stop:default":
  extends: .stagectl-apply
  needs: []
  when: manual
  allow_failure: true
  manual_confirmation: "Destroy everything in default?"
  resource_group: "stagectl-default"
  environment:
    name: "default"
    action: stop
  script:
    - >-
      stagectl down --auto-approve
      --report "$CI_PROJECT_DIR/stagectl-run.json" --markdown "$CI_PROJECT_DIR/stagectl-run.md" 2>&1
