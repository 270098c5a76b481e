apiVersion: v2
name: hivemesh
description: A distributed addon mesh for the Model Context Protocol
version: 0.1.0
appVersion: 0.1.0
