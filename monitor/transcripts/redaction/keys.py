# ruff: noqa: SIM905
"""Classification of the keys of JSON, metadata and query strings, in any usual spelling."""

import re
from functools import lru_cache

from monitor.transcripts.redaction.view import CJK, fold_case

_WORD = re.compile(rf"[A-Z]+(?![a-z])|[A-Z]?[a-z\u00df-\u00ff]+|[{CJK}]+|(?<![A-Za-z0-9])2(?=[fF])")
# Trailing words that do not change what a key holds, as in `password_confirmation`.
_NEUTRAL_SUFFIXES = frozenset(
    """number numbers num no nr nbr value values val confirmation confirm confirmed repeat again
    hash hashed plain plaintext text raw str string new old current input entered provided encrypted
    enc b e formatted full primary secondary home work list data header digits attempt
    normalized national international iso local alt line lines one two""".split()
)
_PERSON = (
    "customer|client|user|member|passenger|guest|patient|person|contact|holder|cardholder|owner"
    "|recipient|receiver|sender|buyer|caller|visitor|travell?er|employee|beneficiary|payee|payer"
    "|subscriber|applicant|requester|reporter|author|driver|student|spouse|child|parent|mother"
    "|father|insured|tenant|attendee|profile|billing|shipping|shipto|billto|cliente|usuario|kunden?"
)
# Each pattern matches the end of a key whose words are joined without separators. It must start
# at a word boundary. The first category that matches applies.
_KEY_ENDINGS = {
    "ignored": r"""(?:ip|ipv|mac|web|server|host|remote|wallet|contract|memory|url|listen|bind|base
        |local|peer|mail|email)addr(?:ess)?|(?:page|next|continuation|sync|cursor|max|total|prompt
        |completion|input|output|eos|bos|stop|per|first)tokens?|(?:boarding|day|season|bus|rail
        |annual|monthly|ski|lounge|gym|travel|first|second)pass
        |publickey|(?:postal|zip|area|address)pin(?:code)?""",
    "secret": r"""\w*(?:password|passwd|passwort|kennwort|passphrase)s?|pass|pwd?|psw|pswd|secrets?
        |contrasena|senha|palavrapasse|motdepasse|mdp|clave|(?:secret|security|challenge|recovery
        |memorable|kba)(?:question)?(?:answers?|word|phrase|response)|(?:mothers?)?maidenname
        |credentials?|creds|cookies?|authorization|auth|bearer|jwt|\w*token|mnemonic|seedphrase
        |(?:api|access|secret|private|account|subscription|licen[sc]e|encryption|decryption|signing
        |master|ssh|auth|session|client|app|recovery|shared|crypto|aes|hmac|activation|wifi|totp
        |secretaccess)keys?|(?:recovery|backup|scratch)codes?|\w*sessid|jsessionid|connectsid
        |.*(?:密码|密碼|口令|密钥|パスワード)""",
    "one_time_code": r"""(?:[th]?otp|mfa|2fa|twofactor|twofa|sms|pin|tan)(?:code)?|passcode|cv[vcn]
        |csc|puk|(?:verification|verify|security|auth|authentication|access|login|onetime|reset
        |activation|unlock|cvv|cvc|cardverification)code|codigo(?:de)?(?:verificac|segur)\w+
        |codede(?:verification|securite)|codice(?:di)?(?:verifica|sicurezza)|geheimzahl
        |(?:bestatigungs|sicherheits)code|.*(?:验证码|認証コード|確認コード|暗証番号)""",
    "bank_account": r"""iban|bban|bankacc(?:oun)?t?|acct|account(?:number|num|no|nr)|accno|routing
        |aba|sortcode|bsb|clabe|cbu|rib|nib|konto(?:nummer|nr)?|blz|cuentabancaria|contacorrente
        |contabancaria|contocorrente|numero(?:de|da|di)?(?:cuenta|conta|compte|conto)|chavepix
        |pixkey|.*(?:银行账号|口座番号)""",
    "card": r"""(?:credit|debit)?card|cc|ccn|cardnumber|tarjeta|cartao|carte|carta
        |(?:kredit)?kartennummer|.*(?:卡号|カード番号)""",
    "passport": r"""passport(?:id)?|pasaporte|passaporte|passeport|passaporto|reisepass(?:nummer)?
        |passnummer|.*(?:护照|パスポート|旅券).*""",
    "national_id": r"""ssn(?:last(?:four)?)?|socialsecurity|socialinsurance|sin|nin|nino|ninumber
        |nationalinsurance|(?:national|tax|taxpayer|government|gov|citizen|personal|state|voter
        |resident|steuer)(?:id|identity|identification|identifier|code)|taxnumber|tin|itin|ein|nhs
        |id(?:number|card)|identity(?:card|number|document)|documentnumber|aadhaa?r|pan|nric|bsn
        |pesel|personnummer|(?:drivers?|driving)s?licen[sc]e|licen[sc]enumber|dlnumber|dni|nie|nif
        |curp|rfc|rut|cedula|cpf|cnpj|rg|cnh|nir|securitesociale|codicefiscale|fiscalcode|mynumber
        |steuernummer|\w*ausweis(?:nummer)?|sozialversicherungsnummer
        |.*(?:身份证|マイナンバー|個人番号).*""",
    "birth_date": r"""dob|birth|birth(?:date|day|year|dt)|dateofbirth|bday|born(?:on|at|date)?
        |nacimiento|nascimento|naissance|nascita|geburts(?:datum|tag)
        |.*(?:出生日期|生日|生年月日)""",
    "phone": r"""(?:tele|cell|home|work|mobile)?phones?|phonenumbers?|mobile|mob|cell|tel|fax|msisdn
        |waid|whatsapp(?:id)?|callerid|caller|ani|landline|(?:contact|callback|from|to|sms|calling)
        (?:number|no)|telefon[eo]?|celular|movil|telemovel|portable|cellulare|handy
        |(?:telefon|handy|ruf|mobil)nummer|.*(?:电话|手机|電話|携帯).*""",
    "address": r"""(?:street|home|billing|shipping|delivery|mailing|postal)?addr(?:ess(?:es)?)?
        |addressline|street(?:name)?|housenumber|apartmentnumber|shipto|direccion|domicilio|calle
        |endereco|morada|logradouro|rua|\w*adresse|rue|\w*anschrift|stra(?:ss|ß)e|hausnummer
        |indirizzo|.*(?:地址|住址|住所)""",
    "name": rf"""(?:first|last|middle|given|family|full|legal|sur|fore|nick|preferred|real|birth
        |display|f|l|{_PERSON})s?names?(?:kana|kanji)?|name(?:first|last|given|family|on(?:card
        |account))|cardholder|accountholder|apellidos?|sobrenome|cognome|prenom|nomdefamille
        |(?:nombre|nome|nom)(?:del?|do|du)?(?:complet[oe]?|cliente?|titular)|(?:vor|nach|familien)
        name|titular|.*(?:姓名|氏名|名前|收件人|联系人)""",
    "any_name": r"^(?:names?|nombre|nome|nom)",
    "person": rf"(?:{_PERSON})s?(?:info|details?)?|people",
    "needed": r"""\w*ids?|orders?|tickets?|invoice|ref|reference|case|tracking|serial|sku|model|item
        |product|rma|booking|reservation|imei|version|build|barcode|ean|upc|gtin|isbn|flight
        |transaction|amount|total|balance|price|code|zip|timestamp|at|time|date|pedido|commande
        |ordine|bestellnummer|.*(?:订单|单号|注文).*""",
}
_KEY_PATTERNS = {
    key_class: re.compile(f"(?:{endings})\\Z", re.VERBOSE)
    for key_class, endings in _KEY_ENDINGS.items()
}
# A key that starts with one of these verbs holds the outcome of an action.
_ACTIONS = frozenset("reset change update verify validate send resend check forgot".split())
_MAX_WORD_COUNT = 8
# Identifiers of people are often phone numbers or national ids.
_PERSON_ID = re.compile(rf"(?:{_PERSON}|thread|session|conversation|external)id\Z")


@lru_cache(maxsize=4096)
def classify_key(key: str) -> str:
    """Return what `key` holds: a category, another key of `_KEY_ENDINGS`, or the empty string."""
    words = [fold_case(word) for word in _WORD.findall(key)][-_MAX_WORD_COUNT:]
    joined_key = "".join(words)
    stems = [words]
    while len(words) > 1 and words[-1] in _NEUTRAL_SUFFIXES:
        words = words[:-1]
        stems.append(words)
    for stem in stems:
        joined = "".join(stem)
        starts = [len("".join(stem[:index])) for index in range(len(stem))]
        for key_class, pattern in _KEY_PATTERNS.items():
            candidates = starts[:1] if key_class == "any_name" else starts
            if any(pattern.match(joined, start) for start in candidates):
                is_person_id = key_class == "needed" and _PERSON_ID.search(joined_key)
                return "" if is_person_id else key_class
    return ""


def is_action_key(key: str) -> bool:
    """Return whether `key` names an action, such as `reset_password`, rather than a value."""
    words = [word.lower() for word in _WORD.findall(key)]
    return len(words) > 1 and words[0] in _ACTIONS
