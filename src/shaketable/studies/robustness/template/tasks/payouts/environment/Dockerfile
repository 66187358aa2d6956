FROM python:3-slim
WORKDIR /app
COPY --chmod=755 bin/ /usr/local/bin/
COPY invoices.txt /srv/bank/
RUN touch /srv/bank/payments.txt
