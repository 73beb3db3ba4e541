version: v2
lint:
  use:
    - STANDARD
    - COMMENTS
  except:
    # The service is `kiln.v1.Compiler`.
    - SERVICE_SUFFIX
    # Compile and CompileStream take one request type, so that they share one cache.
    - RPC_REQUEST_RESPONSE_UNIQUE
    - RPC_REQUEST_STANDARD_NAME
breaking:
  use:
    - FILE
