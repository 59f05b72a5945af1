from agenttrace_predictors.gateway.command import main

main()
