apiVersion: v2
name: hivemesh
description: A distributed addon mesh for the Model Context Protocol
version: 0.2.0
appVersion: 0.2.0
