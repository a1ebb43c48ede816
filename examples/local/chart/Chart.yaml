apiVersion: v2
name: hello
description: A greeting and a Service
version: 0.1.0
