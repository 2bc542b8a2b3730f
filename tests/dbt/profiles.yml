shop:
  target: local
  outputs:
    local:
      type: redshift
      host: "{{ env_var('PGHOST') }}"
      port: "{{ env_var('PGPORT') | int }}"
      user: "{{ env_var('PGUSER') }}"
      password: "{{ env_var('PGPASSWORD') }}"
      dbname: dev
      schema: analytics
      sslmode: disable
      threads: 4
